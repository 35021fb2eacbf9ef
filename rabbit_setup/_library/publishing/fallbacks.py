"""The fallback chain of one process: each broker in turn, then the spool."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rabbit_setup._amqp import errors as amqp
from rabbit_setup._amqp.messages import Outgoing
from rabbit_setup._amqp.sender import SendOutcome
from rabbit_setup._library.errors import PublishError, PublishResult, Reason, SpoolError
from rabbit_setup._library.options import connection_name, log
from rabbit_setup._library.publishing.background import BackgroundThread
from rabbit_setup._library.publishing.broker_link import BrokerLink, Waiter
from rabbit_setup._library.publishing.settings import PublisherSettings
from rabbit_setup._library.publishing.spool_file import damaged_files
from rabbit_setup._library.reports import Health, Receipt, Status
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.text import counted

_CURABLE_BY_WAITING = (amqp.UnavailableError, amqp.NackedError)
_REASONS: dict[type[BrokerError], Reason] = {
    amqp.UnroutableError: "unroutable",
    amqp.NoSuchObjectError: "missing-exchange",
    amqp.TooLargeError: "too-large",
    amqp.AccessRefusedError: "not-permitted",
    amqp.NackedError: "nacked",
    amqp.DeniedError: "invalid",
}


class Fallbacks:
    def __init__(self, settings: PublisherSettings) -> None:
        name = connection_name(settings.name)
        self._settings = settings
        self._links = [BrokerLink(endpoint, name, settings.timeout) for endpoint in settings.endpoints]
        self.background = BackgroundThread(self._links, settings)

    def start(self, messages: Sequence[Outgoing]) -> Callable[[], list[PublishResult]]:
        """Send to the first broker. The function returned waits, and takes what failed down the chain."""
        wait = self._send(self._links[0], messages)

        def finish() -> list[PublishResult]:
            outcomes = wait()
            if any(outcomes):
                results = self._fall_back(messages, outcomes)
            else:
                results = [_receipt("confirmed", message) for message in messages]
            if metrics := self._settings.metrics:
                for message, result in zip(messages, results, strict=True):
                    metrics.published(message.destination, getattr(result, "status", "failed"))
            return results

        return finish

    def health(self) -> Health:
        """It never waits for a broker. Where none is connected, it has the first one tried."""
        health = Health(
            any(link.is_connected for link in self._links), any(link.is_blocked for link in self._links)
        )
        if not health.connected:
            self.background.connect_soon()
        if not (spool := self._settings.spool):
            return health
        try:
            return replace(
                health, spool_depth=sum(spool.depth()), spool_damaged=bool(damaged_files(spool.folder))
            )
        except SpoolError:
            return replace(health, spool_damaged=True)

    def _send(self, link: BrokerLink, messages: Sequence[Outgoing]) -> Waiter:
        # With no fallback left, try a broker that was down, provided that it fails without a wait.
        is_last_hope = not self._settings.spool and all(other.failure for other in self._links)
        return link.send(messages, insist=is_last_hope and link.fails_quickly)

    def _fall_back(self, messages: Sequence[Outgoing], outcomes: list[SendOutcome]) -> list[PublishResult]:
        self._links[0].resend_nacked(messages, outcomes)
        if missed := [outcome for outcome in outcomes if isinstance(outcome, amqp.UnavailableError)]:
            self.background.count_missed(len(missed), missed[0])
        self._try_standbys(messages, outcomes)
        results = [
            _refusal(outcome) if outcome else _receipt("confirmed", message)
            for message, outcome in zip(messages, outcomes, strict=True)
        ]
        if places := _curable(outcomes):
            self._try_spool(messages, results, places)
        return results

    def _try_standbys(self, messages: Sequence[Outgoing], outcomes: list[SendOutcome]) -> None:
        for link in self._links[1:]:
            places = _curable(outcomes)
            if not places:
                return
            remaining = [messages[place] for place in places]
            later = self._send(link, remaining)()
            link.resend_nacked(remaining, later)
            for place, outcome in zip(places, later, strict=True):
                earlier = outcomes[place]
                if earlier and outcome and not isinstance(outcome, _CURABLE_BY_WAITING):
                    # What a standby refuses, the first broker may still take.
                    outcome = type(earlier)(f"{earlier} The standby {link.endpoint} refused: {outcome}")
                outcomes[place] = outcome
            self._count_fallback("standby", taken := later.count(None))
            if taken:
                self.background.count_on_standby(taken, link)

    def _try_spool(
        self, messages: Sequence[Outgoing], results: list[PublishResult], places: list[int]
    ) -> None:
        spool = self._settings.spool
        if not spool:
            return
        try:
            spool.add(self._links[0].endpoint.vhost, [messages[place] for place in places])
        except SpoolError as error:
            for place in places:
                results[place] = PublishError(f"{error} {results[place]}", "spool")
            return
        if not self._links[0].failure:  # during an outage, its own report covers what is spooled
            log.warning("Spooled %s. %s", counted(len(places), "message"), results[places[0]])
        for place in places:
            results[place] = _receipt("spooled", messages[place])
        self._count_fallback("spool", len(places))

    def _count_fallback(self, to: str, count: int) -> None:
        if self._settings.metrics:
            self._settings.metrics.fell_back(to, count)


def _curable(outcomes: list[SendOutcome]) -> list[int]:
    return [place for place, outcome in enumerate(outcomes) if isinstance(outcome, _CURABLE_BY_WAITING)]


def _receipt(status: Status, message: Outgoing) -> Receipt:
    return Receipt(status, message.properties.message_id or "")


def _refusal(error: BrokerError) -> PublishError:
    return PublishError(str(error), _REASONS.get(type(error), "unavailable"))
