"""A real system bus of the test's own, with flowd's policy."""

import contextlib
import os
import pathlib
import subprocess
import tempfile

from harness import wait_until

SOURCE = pathlib.Path(__file__).parents[2]

# Like the system's, it lets no one own a name or call a method unless a service's policy says so.
CONFIG = """<busconfig>
  <type>system</type>
  <listen>{address}</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow user="*"/>
    <deny own="*"/>
    <deny send_type="method_call"/>
    <allow send_type="signal"/>
    <allow send_requested_reply="true" send_type="method_return"/>
    <allow send_requested_reply="true" send_type="error"/>
    <allow receive_type="*"/>
    <allow send_destination="org.freedesktop.DBus"/>
  </policy>
  {policy}
</busconfig>"""
SHIPPED_POLICY = f"<include>{SOURCE}/units/org.flowd.Task1.conf</include>"
OPEN_POLICY = '<policy context="default"><allow own="*"/><allow send_type="method_call"/></policy>'
USUAL_POLICY = SHIPPED_POLICY if os.geteuid() == 0 else OPEN_POLICY  # Ours lets only root and flowd own names.


class Bus(contextlib.ExitStack):
    """Not started yet. Within the `with` block, new processes take it for the system bus."""

    def __init__(self):
        super().__init__()
        # A socket's path must be short, and other users must be able to reach it.
        self.directory = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.directory.chmod(0o755)
        self.process = None
        self.callback(self.stop)
        self.callback(os.environ.update, DBUS_SYSTEM_BUS_ADDRESS=os.environ["DBUS_SYSTEM_BUS_ADDRESS"])
        self.address = os.environ["DBUS_SYSTEM_BUS_ADDRESS"] = f"unix:path={self.directory}/socket"

    def start(self, policy=USUAL_POLICY, wrapper=()):
        (self.directory / "bus.conf").write_text(CONFIG.format(address=self.address, policy=policy))
        command = [*wrapper, "dbus-daemon", "--nofork", "--nosyslog", f"--config-file={self.directory}/bus.conf"]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(lambda: self.busctl("status", "org.freedesktop.DBus").returncode == 0)
        return self

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def busctl(self, *arguments, **options):
        return subprocess.run(
            ["busctl", f"--address={self.address}", *arguments], capture_output=True, text=True, **options
        )
