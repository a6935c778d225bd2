import subprocess
import sys
from pathlib import Path


def test_the_demo_undoes_the_agents_work_and_keeps_the_persons_line():
    done = subprocess.run(
        [sys.executable, "-m", "counterfoil", "demo"], capture_output=True, text=True, check=True
    )
    after = done.stdout.partition("6. They hold")[2]
    assert "recovered: 5 undone." in done.stdout
    assert "timeout = 30" in after
    assert "retries = 8" in after
    assert "customers: (1, 'pro', 'call back') (2, 'free', None)" in after
    assert "orders: (101, 1) (102, 2) (103, 2)" in after
    assert "reports/summary.csv" in after
    earlier, _, shell = done.stdout.partition("A third story")
    during, _, restored = shell.partition("2. The folder now holds")[2].partition("\n3. ")
    assert ".env" not in during and ".env (17 bytes)" in restored and "(43 bytes)" in restored
    first, second = earlier.partition("A second story")[2].split("\n3. ")
    assert first.count("The lookup finds it.") == first.count("outcome_unknown") == 1
    assert second.count("duplicate") == 4 and "1 in /refunds" in done.stdout
    assert list(Path.home().iterdir()) == []
