"""An RFC 3161 authority on loopback. OpenSSL makes its certificates and signs its tokens."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

CONFIG = """
[tsa]
default_tsa = authority
[authority]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256, sha512
ess_cert_id_alg = sha256
clock_precision_digits = 3
accuracy = secs:1, millisecs:500, microsecs:100
ordering = yes
tsa_name = yes
[signing]
extendedKeyUsage = critical, timeStamping
"""
CURVE = "ec -pkeyopt ec_paramgen_curve:prime256v1"


class Authority:
    def __init__(self, folder, key=CURVE):
        self.folder, self.ca, self.headers = folder, folder / "ca.pem", []
        self.answer = self.sign
        folder.mkdir(exist_ok=True)
        (folder / "tsa.cnf").write_text(CONFIG)
        (folder / "serial").write_text("01\n")
        self.openssl(f"req -x509 -newkey {CURVE} -nodes -subj /CN=Root -keyout ca.key -out ca.pem")
        request = self.openssl(f"req -newkey {key} -nodes -subj /CN=Loopback -keyout signer.key")
        issue = "x509 -req -CA ca.pem -CAkey ca.key -extfile tsa.cnf -extensions signing -out signer.pem"
        self.openssl(issue, request)

    def openssl(self, arguments, given=b""):
        command = ["openssl", *arguments.split()]
        return subprocess.run(command, cwd=self.folder, input=given, capture_output=True, check=True).stdout

    def sign(self, query, options=""):
        (self.folder / "query.tsq").write_bytes(query)
        return self.openssl(f"ts -reply -config tsa.cnf -queryfile query.tsq {options}")

    def token_for(self, digest, options=""):
        query = self.openssl(f"ts -query -sha256 -cert -digest {digest.removeprefix('sha256:')}")
        return self.sign(query, options)

    def __enter__(self):
        authority = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                authority.headers.append(self.headers)
                body = authority.answer(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(200)
                self.send_header("Content-Type", "application/timestamp-reply")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/tsa"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
