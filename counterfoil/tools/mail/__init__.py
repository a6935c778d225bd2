"""Mail over SMTP. It cannot be undone, so it is previewed, held and sent at most once."""

from counterfoil.tools.mail.backend import MailPlugin

plugin = MailPlugin()

__all__ = ["plugin"]
