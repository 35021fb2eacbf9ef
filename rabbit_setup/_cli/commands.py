"""The commands, by the headings of `--help`. Each one's module has a `command`: a function, or a Typer."""

COMMAND_GROUPS = {
    "Write and check topology files": {
        "init": "_files.init_command",
        "export": "_convert.commands.export",
        "convert": "_convert.commands.convert",
        "lint": "_lint.command",
        "route": "_explain.route_command",
        "graph": "_explain.graph_command",
    },
    "Change a broker": {
        "plan": "_plan.command",
        "apply": "_apply.commands.apply",
        "destroy": "_apply.commands.destroy",
        "migrate": "_transfers.migrate.command",
    },
    "Look after a running broker": {
        "status": "_monitoring.commands.status",
        "errors": "_errors.command",
        "audit": "_audit.command",
        "check": "_monitoring.commands.check",
        "scale": "_monitoring.commands.scale",
        "generate": "_monitoring.commands.generate",
    },
    "Publish and consume": {
        "publish": "_library.commands.publish",
        "work": "_library.commands.work",
        "spool": "_library.commands.spool",
    },
    "Try it out": {"sandbox": "_sandbox.command"},
}
COMMANDS = {name: module for group in COMMAND_GROUPS.values() for name, module in group.items()}
