"""Any application may keep a wait queue alive by declaring it, which fails once that is quorum."""

WAITING = {
    "x-message-ttl": 60_000,
    "x-expires": 3_600_000,
    "x-dead-letter-exchange": "",
    "x-dead-letter-routing-key": "work",
}


def test_a_quorum_default_is_a_hazard_and_then_a_finding(project):
    queues = {"work": {"type": "classic"}}
    project.write(default_queue_type="classic", queues=queues).set_up()
    with project.broker.channel(project.vhost) as channel:
        channel.queue_declare("hold.1", durable=True, arguments=WAITING)
    assert "expires-too-soon" not in project.cli("audit --vhost", project.vhost).text

    project.write(default_queue_type="quorum", queues=queues)
    change = project.changes()["update", "vhost", project.vhost]
    assert "loses-messages" in change["hazards"]
    assert '"hold.1" can vanish' in project.run("plan").text

    project.broker.put("vhosts", project.vhost, body={"default_queue_type": "quorum"})
    with project.broker.channel(project.vhost) as channel:
        channel.queue_declare("hold.2", durable=True, arguments=WAITING)
    audit = project.cli("audit --vhost", project.vhost).text
    assert ("expires-too-soon" in audit, '"hold.2" vanishes' in " ".join(audit.split())) == (True, True), (
        audit
    )
