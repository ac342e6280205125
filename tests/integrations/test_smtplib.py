"""Each way in which one message can end, against aiosmtpd."""

import smtplib
import ssl
from contextlib import closing, suppress
from email.message import EmailMessage

import pytest

from kubeffect import AmbiguousEffect, NotExecuted
from kubeffect.integrations.smtplib import SMTP, SMTP_SSL
from tests.integrations.clients import TLS
from tests.integrations.fake_server import SECRET
from tests.integrations.mail_server import MailServer
from tests.verifiers.test_tls import self_signed

KNOWN, UNKNOWN = "customer@example.com", "nobody@example.com"


def connect(address, kind=SMTP, **options):
    return kind(*address, local_hostname="localhost", timeout=20, **options)


def message(*recipients):
    made = EmailMessage()
    made["From"], made["To"] = "shop@example.com", ", ".join(recipients or [KNOWN])
    made.set_content("Paid.\n.\nThank you.")
    return made


def sending(mail, *recipients, kind=SMTP):
    def send():
        with connect(mail.address, kind) as smtp:
            return list(smtp.send_message(message(*recipients)))

    return send


def test_a_refused_recipient_fails_and_the_retry_delivers_once(call, mail):
    error = call.fails(sending(mail, UNKNOWN))
    assert isinstance(error, smtplib.SMTPRecipientsRefused)
    assert error.recipients[UNKNOWN][0] == 550
    assert "550" in call.status["history"][-1]["message"]
    assert [call(sending(mail)) for _ in range(2)] == [[], []]
    [accepted] = mail.accepted
    assert accepted.content.endswith(b"\r\n\r\nPaid.\r\n.\r\nThank you.\r\n")


@pytest.mark.parametrize(
    ("command", "reply"),
    [
        ("MAIL", f"553 {SECRET}"),
        ("MAIL", None),
        ("RCPT", "421 Closing"),
        ("RCPT", None),
        ("DATA", f"554 {SECRET}"),
        ("DATA", "452 No room"),
    ],
)
def test_a_message_that_was_not_accepted_fails_whatever_quit_meets(call, mail, command, reply):
    mail.replies = {command: reply, "QUIT": "500 No"}
    assert isinstance(call.fails(sending(mail)), smtplib.SMTPException)
    assert mail.accepted == []


def test_a_refused_connection_or_login_fails(call, mail, refusing_port):
    error = call.fails(lambda: connect(("127.0.0.1", refusing_port)))
    assert isinstance(error, ConnectionRefusedError)
    with connect(mail.address) as smtp:
        assert call.fails(lambda: smtp.login("shop", SECRET)).smtp_code == 535


@pytest.mark.parametrize(
    "reply", [None, "421 Closing", "251 Taken", "what?", "5" * 9000], ids=lambda r: str(r)[:9]
)
def test_no_clear_answer_to_the_final_dot_is_a_doubt(call, mail, reply):
    mail.replies["DATA"] = reply
    call.doubts(sending(mail), smtplib.SMTPException)
    with pytest.raises(AmbiguousEffect):
        call(sending(mail))
    assert len(mail.accepted) == (reply in (None, "251 Taken"))


def test_a_message_that_some_recipients_got_is_never_failed(call, mail):
    assert call(sending(mail, KNOWN, UNKNOWN)) == [UNKNOWN]

    def strict():
        if sending(mail, KNOWN, UNKNOWN)():
            raise NotExecuted

    call.key += "-strict"
    call.ends("AMBIGUOUS", strict, NotExecuted)
    assert [each.rcpt_tos for each in mail.accepted] == [[KNOWN], [KNOWN]]


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_refusal_after_an_accepted_message_is_a_doubt(call, mail, by_hand):
    def executor():
        with connect(mail.address) as smtp:
            if by_hand:
                smtp.helo(), smtp.mail(KNOWN), smtp.rcpt(KNOWN), smtp.docmd("DATA")
                smtp.docmd(".")
            else:
                smtp.send_message(message())
            smtp.send_message(message(UNKNOWN))

    call.doubts(executor, smtplib.SMTPRecipientsRefused)
    assert len(mail.accepted) == 1


def test_a_message_that_is_ended_by_hand_after_pipelined_commands_counts(call, mail):
    def executor():
        with connect(mail.address) as smtp:
            smtp.ehlo()
            smtp.send(f"MAIL FROM:<{KNOWN}>\r\nRCPT TO:<{KNOWN}>\r\n")
            with suppress(smtplib.SMTPDataError):
                smtp.data("Paid.")  # It takes the reply to MAIL for its own.
            smtp.getreply(), smtp.getreply()
            smtp.send(b"Paid.\r\n.\r\n"), smtp.getreply()
            smtp.send_message(message(UNKNOWN))

    call.doubts(executor, smtplib.SMTPRecipientsRefused)
    assert len(mail.accepted) == 1


@pytest.mark.parametrize("reply", [None, "451 No"])
def test_a_failed_quit_does_not_undo_a_success(call, mail, reply):
    def quitting():
        smtp = connect(mail.address)
        smtp.send_message(message())
        smtp.quit()

    mail.replies["QUIT"] = reply
    for executor in (sending(mail), quitting):
        call.key += "-next"
        call(executor)
        assert call.status["state"] == "COMMITTED"
    assert len(mail.accepted) == 2


@pytest.mark.parametrize("kind", [SMTP, smtplib.SMTP])
def test_without_the_authors_word_a_refusal_is_a_doubt_with_its_code(call, mail, kind):
    call.options = {}
    call.doubts(sending(mail, UNKNOWN, kind=kind), smtplib.SMTPRecipientsRefused)
    assert call.status["history"][-1]["message"] == "SMTPRecipientsRefused (status 550)"


@pytest.mark.parametrize("how", ["ssl", "starttls"])
def test_tls_delivers_and_a_failed_handshake_fails(call, tmp_path, how):
    certificate, key = self_signed("server")
    (tmp_path / "server.pem").write_text(certificate + key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")

    def send(trust, to):
        options = {"kind": SMTP_SSL, "context": trust} if how == "ssl" else {}
        with connect(mail.address, **options) as smtp:
            if how == "starttls":
                smtp.starttls(context=trust)
            smtp.send_message(message(to))

    trusting = ssl.create_default_context(cadata=certificate)
    with closing(MailServer(**{how: context})) as mail:
        assert isinstance(call.fails(lambda: send(TLS, KNOWN)), ssl.SSLError)
        call.fails(lambda: send(trusting, UNKNOWN))
        call(lambda: send(trusting, KNOWN))
        assert len(mail.accepted) == 1


def test_a_lease_that_lapses_while_the_body_is_written_keeps_back_the_dot(call, mail, monkeypatch):
    def slowly(self, data):
        write(self, data)
        if isinstance(data, bytes):
            call.outlast_the_lease()

    write, call.action = smtplib.SMTP.send, "capped.receipt"
    monkeypatch.setattr(smtplib.SMTP, "send", slowly)
    assert call.fails(sending(mail)).__cause__.reason == "ClaimLost"
    assert mail.accepted == []


def test_outside_an_attempt_it_is_as_smtplib(mail):
    with suppress(smtplib.SMTPRecipientsRefused):
        sending(mail, UNKNOWN)()
    mail.replies["QUIT"] = "451 No"
    with pytest.raises(smtplib.SMTPResponseException) as raised:
        sending(mail)()
    assert (type(raised.value), len(mail.accepted)) == (smtplib.SMTPResponseException, 1)
