"""How a command's FileOptions are read. It takes `convert` and `lint`, so it stands above both."""

from typing import TYPE_CHECKING

from rabbit_setup._terminal.file_options import FileOptions

if TYPE_CHECKING:
    from rabbit_setup._model.diagnostic import Diagnostic
    from rabbit_setup._model.inputs import Allowance, OnVhosts
    from rabbit_setup._model.topology import Declared


class TopologyFiles(FileOptions):
    def read(self, allowance: "Allowance | None" = None, on_vhosts: "OnVhosts | None" = None) -> "Declared":
        from rabbit_setup._convert.any_file import read

        return read(
            self.paths or (), self.overlay or (), self.variables, self.var_file or (), allowance, on_vhosts
        )

    def findings(self, declared: "Declared") -> "list[Diagnostic]":
        from rabbit_setup._lint import check

        return check(declared)
