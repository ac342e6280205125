"""aiosmtpd on loopback, which notes the messages that it accepted."""

import asyncio
import threading

from aiosmtpd.smtp import SMTP, AuthResult

from tests.integrations.fake_server import SECRET


class MailServer:
    """`replies` replaces its answer to a command. For `None`, it does the work and hangs up."""

    def __init__(self, *, ssl=None, starttls=None):
        self.replies, self.accepted = {}, []
        self._loop = asyncio.new_event_loop()

        def session():
            return SMTP(
                self,
                hostname="localhost",
                loop=self._loop,
                tls_context=starttls,
                authenticator=lambda *_: AuthResult(success=False, handled=False),
                auth_require_tls=False,
            )

        listening = self._loop.create_server(session, "127.0.0.1", 0, ssl=ssl)
        self._server = self._loop.run_until_complete(listening)
        self.address = self._server.sockets[0].getsockname()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def close(self):
        async def stop():
            self._server.close()
            sessions = asyncio.all_tasks() - {asyncio.current_task()}
            for session in sessions:
                session.cancel()
            await asyncio.gather(*sessions, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _reply(self, server, command, usual="250 OK"):
        if (reply := self.replies.get(command, usual)) is None:
            server.transport.abort()
        return reply or usual

    async def handle_MAIL(self, server, _, envelope, address, options):
        envelope.mail_from = address
        return self._reply(server, "MAIL")

    async def handle_RCPT(self, server, _, envelope, address, options):
        if address.startswith("nobody"):
            return f"550 No such user: {SECRET}"
        envelope.rcpt_tos.append(address)
        return self._reply(server, "RCPT")

    async def handle_DATA(self, server, _, envelope):
        if (reply := self._reply(server, "DATA")).startswith("2"):
            self.accepted.append(envelope)
        return reply

    async def handle_QUIT(self, server, *_):
        return self._reply(server, "QUIT", "221 Bye")
