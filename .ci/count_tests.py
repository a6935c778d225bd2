"""Add up pytest's JUnit reports, with the number of skips for each reason."""

import sys
from collections import Counter
from xml.etree import ElementTree

outcomes, reasons = Counter(), Counter()
for report in sys.argv[1:]:
    for case in ElementTree.parse(report).iter("testcase"):
        if case.find("failure") is not None or case.find("error") is not None:
            outcomes["failed"] += 1
        elif (skip := case.find("skipped")) is not None:
            outcomes["skipped"] += 1
            reasons[skip.get("message")] += 1
        else:
            outcomes["passed"] += 1

print(", ".join(f"{outcomes[name]} {name}" for name in ("passed", "failed", "skipped")))
for reason, number in reasons.most_common():
    print(f"{number:6}  {reason}")
