"""A mock of Claude Code's OAuth token endpoint, reached as an HTTPS proxy on loopback.

The proxy forwards nothing: it terminates TLS for every tunnel and answers the request itself.
"""

import json
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import require_program

TOKEN_HOST = "platform.claude.com"
ROTATED_TOKEN = "dummy-rotated-refresh-token"
SCOPES = ["user:inference", "user:profile"]


class OAuthServer(ThreadingHTTPServer):
    """Answers each refresh request after `delay_s`. `env` makes `claude` use this server."""

    def __init__(self, rig, delay_s):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.delay_s = delay_s
        self.refresh_started = threading.Event()
        self.credentials_path = rig.user_home / ".claude/.credentials.json"
        certificate_path, key_path = rig.root / "certificate.pem", rig.root / "key.pem"
        rig.run_shell(
            f"{require_program('openssl')} req -x509 -newkey rsa:2048 -nodes -subj /CN={TOKEN_HOST}"
            f" -addext subjectAltName=DNS:{TOKEN_HOST} -out {certificate_path} -keyout {key_path}"
        )
        self.tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls_context.load_cert_chain(certificate_path, key_path)
        self.env = {
            "ANTHROPIC_API_KEY": "",
            "HTTPS_PROXY": f"http://127.0.0.1:{self.server_port}",
            "NO_PROXY": "127.0.0.1",
            "NODE_EXTRA_CA_CERTS": str(certificate_path),
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def write_credentials(self, expires_in_s=3600, subscription_type="max"):
        credentials = {
            "accessToken": "dummy-access-token",
            "refreshToken": "dummy-refresh-token",
            "expiresAt": int((time.time() + expires_in_s) * 1000),
            "scopes": SCOPES,
            "subscriptionType": subscription_type,
        }
        self.credentials_path.parent.mkdir(exist_ok=True)
        self.credentials_path.write_text(json.dumps({"claudeAiOauth": credentials}))

    def read_refresh_token(self):
        return json.loads(self.credentials_path.read_text())["claudeAiOauth"]["refreshToken"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):  # the client disconnected, or rejected the certificate
            super().handle()

    def finish(self):
        super().finish()
        self.request.close()

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.request = self.server.tls_context.wrap_socket(self.request, server_side=True)
        self.setup()
        self.close_connection = False

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        if self.path != "/v1/oauth/token":
            self.send_error(404)
            return
        self.server.refresh_started.set()
        time.sleep(self.server.delay_s)
        tokens = {
            "access_token": "dummy-rotated-access-token",
            "refresh_token": ROTATED_TOKEN,
            "expires_in": 3600,
            "scope": " ".join(SCOPES),
        }
        body = json.dumps(tokens).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
