"""smtplib's clients, which raise `NotExecuted` when no message can have been accepted.

A server takes a message only at the dot that ends it, so nothing before that dot acts.
"""

import smtplib
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import wraps
from typing import Any, TypeVar, cast

from kubeffect.client.attempt import running
from kubeffect.core.effects.status_codes import status_of, with_status
from kubeffect.integrations._sending import Send

__all__ = ["SMTP", "SMTP_SSL"]

Method = TypeVar("Method", bound=Callable[..., Any])

_FINAL_DOT = b".\r\n"
# A server that shuts down says this at any moment, so it need not be an answer to the message.
_CLOSING = 421


def _refusing(method: Method) -> Method:
    """For a method that acts only through `data`, which keeps its own count."""

    @wraps(method)
    def refusing(*args: Any, **kwargs: Any) -> Any:
        with Send() as step:
            step.did_nothing()
            try:
                return method(*args, **kwargs)
            except Exception as error:
                cause = with_status(type(error).__name__, status_of(error))
                step.raise_if_alone(error, f"No message was accepted: {cause}.")
                raise

    return cast(Method, refusing)


class SMTP(smtplib.SMTP):
    """Use it as you would `smtplib.SMTP`, with or without `starttls`."""

    _message: Send | None = None

    __init__ = _refusing(smtplib.SMTP.__init__)
    connect = _refusing(smtplib.SMTP.connect)
    ehlo = _refusing(smtplib.SMTP.ehlo)
    helo = _refusing(smtplib.SMTP.helo)
    starttls = _refusing(smtplib.SMTP.starttls)
    auth = _refusing(smtplib.SMTP.auth)
    login = _refusing(smtplib.SMTP.login)
    noop = _refusing(smtplib.SMTP.noop)
    mail = _refusing(smtplib.SMTP.mail)
    rcpt = _refusing(smtplib.SMTP.rcpt)
    sendmail = _refusing(smtplib.SMTP.sendmail)
    send_message = _refusing(smtplib.SMTP.send_message)

    @_refusing
    def data(self, msg: Any) -> tuple[int, bytes]:
        with Send() as send:
            self._message = send
            try:
                send.retract_fact()
                code, text = super().data(msg)
            except BaseException as error:
                if not send.has_begun:
                    send.did_nothing()
                if not isinstance(error, smtplib.SMTPDataError):
                    self.close()  # The server would take a later command for more of the message.
                raise
            finally:
                self._message = None
            if 400 <= code <= 599 and code != _CLOSING:
                send.did_nothing()
            return code, text

    def send(self, s: Any) -> None:
        # `data` sends its command as text, and then the whole message as bytes.
        if self._message is not None and isinstance(s, bytes):
            super().send(s.removesuffix(_FINAL_DOT))
            if self.sock is not None:  # Or the dot would wait for an acknowledgement.
                self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._message.before_first_byte()
            super().send(_FINAL_DOT)
        elif self._message is None and _begins_or_ends_a_message(s):
            with Send() as send:  # By hand, so nothing here sees how it ends.
                send.retract_fact()
                super().send(s)
        else:
            super().send(s)

    def quit(self) -> tuple[int, bytes]:
        with _whatever_quit_meets():
            return super().quit()
        self.close()
        return -1, b""

    def __exit__(self, *details: Any) -> None:
        with _whatever_quit_meets():
            super().__exit__(*details)


class SMTP_SSL(SMTP, smtplib.SMTP_SSL):
    """Use it as you would `smtplib.SMTP_SSL`."""

    __init__ = _refusing(smtplib.SMTP_SSL.__init__)


def _begins_or_ends_a_message(sent: Any) -> bool:
    """With pipelined commands, `data` may have begun one and read another command's reply."""
    lines = (sent.encode() if isinstance(sent, str) else bytes(sent)).upper().splitlines()
    return b"." in lines or any(line.startswith((b"DATA", b"BDAT", b"BURL")) for line in lines)


def _whatever_quit_meets() -> AbstractContextManager[None]:
    """It changes nothing about the message, so it must not change how the attempt ends."""
    return suppress(OSError) if running.get() else nullcontext()
