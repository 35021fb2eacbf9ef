import subprocess
import sys


def test_a_new_module_is_picked_up_and_pika_is_not_loaded(tmp_path):
    (tmp_path / "acme.py").write_text(
        "from rabbit_setup._frameworks.base import Framework\nFRAMEWORK = Framework('Acme')\n"
    )
    program = """
import sys
import rabbit_setup._frameworks as package
package.__spec__.submodule_search_locations.append(sys.argv[1])
package.__spec__.loader.exec_module(package)
print(*sorted(framework.name for framework in package.FRAMEWORKS), "pika" in sys.modules)
"""

    result = subprocess.run(
        [sys.executable, "-c", program, tmp_path], capture_output=True, text=True, check=True
    )

    assert (
        result.stdout == "Acme Celery MassTransit NServiceBus Nameko Rebus Spring Symfony Messenger False\n"
    )
