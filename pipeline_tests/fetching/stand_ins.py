"""Stand-ins on loopback for servers that cannot be started here. Each follows its original's documentation."""

import csv
import hashlib
import io
import json
import threading
import zipfile
from contextlib import contextmanager

import jwt
from flask import Flask, Response, request
from werkzeug.serving import make_server

from pipeline_tests.fetching.servers import PASSWORD


class StandIn:
    def __init__(self):
        self.asked = []
        self.faults = []
        """Pairs of a text and a reply, which the next request with that text in its path or body gets instead."""

    @contextmanager
    def serving(self):
        app = Flask(__name__)

        @app.route("/<path:path>", methods=["GET", "POST", "DELETE"])
        def any_page(path):
            said = f"{request.method} {request.full_path} {request.get_data(as_text=True)}"
            self.asked.append(said)
            for at, (text, reply) in enumerate(self.faults):
                if text in said:
                    return self.faults.pop(at) and reply
            return self.answer(f"{request.method} /{path}")

        server = make_server("127.0.0.1", 0, app, threaded=True)
        self.port, self.url = server.server_port, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield self
        finally:
            server.shutdown()


class Redcap(StandIn):
    """Everything is a POST of a form. With no records, the reply is one line break."""

    def __init__(self, export):
        super().__init__()
        self.rows = list(csv.DictReader(io.StringIO(export)))
        self.hashes_ids = False

    def answer(self, page):
        form = request.form
        if page != "POST /api/" or form["token"] != PASSWORD:
            return {"error": f"You do not have permissions to use the API with {form.get('token')}"}, 403
        if form["content"] == "metadata":
            return [{"field_name": "record_id"}]
        assert (form["format"], form["type"], form["rawOrLabel"]) == ("csv", "flat", "raw")
        ids, fields = ([v for k, v in form.items() if k.startswith(f"{each}[")] for each in ("records", "fields"))
        if not (rows := [row for row in self.rows if not ids or row["record_id"] in ids]):
            return "\n"
        if self.hashes_ids:
            rows = [row | {"record_id": hashlib.md5(row["record_id"].encode()).hexdigest()} for row in rows]
        of_surveys = () if form.get("exportSurveyFields") == "true" else ("redcap_survey_identifier", "visit_timestamp")
        names = fields or [name for name in rows[0] if name not in of_surveys]
        csv.writer(text := io.StringIO()).writerows([names, *([row[name] for name in names] for row in rows)])
        return text.getvalue()


class Central(StandIn):
    def __init__(self, files):
        super().__init__()
        self.files, self.keys, self.zips = files, [], 0

    def answer(self, page):
        if page == "POST /v1/sessions" and request.json == {"email": "me@example.org", "password": PASSWORD}:
            return {"token": "zq-session"}
        if request.headers.get("Authorization") != "Bearer zq-session":
            return {"code": 401.2, "message": "Could not authenticate with the provided credentials."}, 401
        form = "GET /v1/projects/3/forms/hh/submissions"
        pages = {f"{form}/keys": self.keys, f"{form}.csv.zip": self.zipped(), "DELETE /v1/sessions/current": {}}
        return pages.get(page, ({"code": 404.1}, 404))

    def zipped(self):
        self.zips += 1  # Each has the time at which it was made.
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as export:
            for name, content in self.files.items():
                export.writestr(zipfile.ZipInfo(name, (2026, 1, 1, 0, self.zips % 60, 0)), content)
        return archive.getvalue()


class BulkServer(StandIn):
    """A manifest in pages, after one reply of "not yet". Its files are behind a redirect to another host."""

    def __init__(self):
        super().__init__()
        self.output, self.deleted, self.error, self.time = [], [], [], "2026-03-01T02:00:00.123+01:00"
        self.public_key, self._polls = None, 0

    def answer(self, page):
        if page == "GET /fhir/.well-known/smart-configuration":
            return {"token_endpoint": f"{self.url}/token"}
        if page == "POST /token":
            signed = request.form["client_assertion"]
            claims = jwt.decode(signed, self.public_key, ["RS384", "ES384"], audience=f"{self.url}/token")
            assert claims["iss"] == claims["sub"] == "client-1" and jwt.get_unverified_header(signed)["kid"] == "k1"
            assert claims["jti"] and request.form["grant_type"] == "client_credentials"
            return {"access_token": PASSWORD, "expires_in": 0}
        if page.startswith("GET /store/"):
            assert "Authorization" not in request.headers
            kind, at = page.split("/")[2:]
            return Response(json.dumps(getattr(self, kind)[int(at)]) + "\n", mimetype="application/fhir+ndjson")
        if request.headers.get("Authorization") != f"Bearer {PASSWORD}":
            return {"resourceType": "OperationOutcome"}, 401
        if page.endswith("/$export"):
            assert request.headers["Prefer"] == "respond-async"
            self.since, self._polls = request.args.get("_since"), 0
            return "", 202, {"Content-Location": f"{self.url}/status"}
        if page.startswith("GET /files/"):
            return "", 302, {"Location": f"http://localhost:{self.port}/store/{page.removeprefix('GET /files/')}"}
        self._polls += 1
        if page == "DELETE /status" or self._polls == 1:
            return "", 202, {"Retry-After": "0"}
        manifest = {"transactionTime": self.time, "requiresAccessToken": True, "output": [], "error": []}
        if page == "GET /status":
            following = [{"relation": "next", "url": f"{self.url}/more"}]
            return manifest | {"output": self._listed("output")[:1], "link": following}
        rest = {"deleted": self._listed("deleted"), "error": self._listed("error")}
        return manifest | {"output": self._listed("output")[1:]} | rest

    def _listed(self, kind):
        return [
            {"type": resource["resourceType"], "url": f"{self.url}/files/{kind}/{at}?key=zq-signed", "count": 1}
            for at, resource in enumerate(getattr(self, kind))
        ]
