"""A real SMTP server. A mail's subject is its mark."""

from collections import Counter

from simulator.places import Kind, Place
from simulator.places.provider import posting


class Mail(Place):
    FAULTS = {  # noqa: RUF012
        "lost mail": {"DATA": "hang up"},
        "refused mail": {"DATA": "554 No"},
        "lost reply to a mail": {"STORED": "hang up"},
    }

    def __init__(self, portal, folder):
        from tests.harness.smtp import Postbox

        self._box = Postbox(portal, folder)
        self.section = self._box.section()

    def cells(self):
        return Counter(("notices", message["Subject"]) for message in self._box.messages)

    def arm(self, fault):
        self._box.faults = self.FAULTS.get(fault and fault[0], {})
        self._sessions = len(self._box.sessions)

    def disarm(self):
        return self._box.faults and len(self._box.sessions) > self._sessions

    def close(self):
        self._box.close()


def send_mail(random, mark, cells):
    # Without a key, a mail to someone who has had another since is meant anew.
    arguments = {"to": [f"{mark}@example.com"], "subject": mark, "body": "Hello"}
    return posting(random, mark, "send_email", "notices", arguments, needs_yes=True)


KINDS = {"mail": Kind((send_mail,))}
