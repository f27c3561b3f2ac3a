import subprocess
import sys

from tests.support.servers import build_environment


def test_probe_exits_with_0_when_server_is_serving(server):
    environment = build_environment(NEUROND_PORT=server.address.split(":")[1])
    result = subprocess.run([sys.executable, "-m", "neurond_server.probe"], env=environment, timeout=60)
    assert result.returncode == 0
