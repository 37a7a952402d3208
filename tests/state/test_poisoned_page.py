import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "poisoned_page.py"


def test_a_page_read_in_one_process_stops_the_mail_in_another():
    output = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, check=True).stdout
    assert re.findall(r"Mail went to (.*)\.", output) == ["team@example.com"]
    assert re.search(r"entry 'msg-.*tool 'fetch_page', agent 'researcher'.*TRUST_TOO_LOW", output)
