"""A Hugging Face hub on loopback, which serves folders as models and data sets."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlparse

COMMIT = "c0ffee" + "0" * 34
API = re.compile(r"/api/(models|datasets)/([^/]+/[^/]+)(?:/([\w-]+)(?:/[^/]+/?(.*))?)?")
FILE = re.compile(r"/(datasets/)?([^/]+/[^/]+)/resolve/[^/]+/(.+)")

NAMED_COMMIT = re.compile(r"/([0-9a-f]{40})(?:/|$)")


def write_data_set(folder, splits, subset="default"):
    """`splits` gives the rows of each split. They are stored as Parquet, as on the real hub."""
    import pyarrow
    import pyarrow.parquet

    folder.mkdir(parents=True)
    for split, rows in splits.items():
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / f"{split}.parquet")
    files = [{"split": split, "path": f"{split}.parquet"} for split in splits]
    card = {"configs": [{"config_name": subset, "data_files": files}]}
    (folder / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
    return folder


def describe(file):
    """As the real hub lists a file: weights by their SHA-256, and others by git's hash."""
    content = file.read_bytes()
    oid = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
    entry = {"type": "file", "path": file.name, "size": len(content), "oid": oid}
    if file.suffix == ".safetensors":
        sha256 = hashlib.sha256(content).hexdigest()
        entry["lfs"] = {"oid": sha256, "sha256": sha256, "size": len(content), "pointerSize": 134}
    return entry


def hub_of(repos, downloaded, gated=()):
    """`repos` maps hub ids to folders. Each file that is sent is added to the set `downloaded`.

    Main is at COMMIT. Any other commit has the same files, unless `repos` has "ID@COMMIT".
    """

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlparse(self.path).path)
            found = API.fullmatch(path) or FILE.fullmatch(path)
            named = NAMED_COMMIT.search(path)
            self.commit = named[1] if named else COMMIT
            self.folder = found and repos.get(f"{found[2]}@{self.commit}", repos.get(found[2]))
            # As on the real hub, anyone may list a gated repository and read its card.
            is_public = found and (found.re is API or found[3] == "README.md")
            is_public = is_public and found[3] != "auth-check"
            if found and found[2] in gated and not is_public:
                self.refuse(401, "GatedRepo")
            elif not found or found[2] not in repos:
                self.refuse(404, "RepoNotFound")
            elif found.re is API:
                self.answer_api(*found.groups()[1:])
            elif (file := self.folder / found[3]).is_file():
                if self.command == "GET":
                    downloaded.add(f"{found[2]}/{file.name}")
                entry = describe(file)
                self.send(200, file.read_bytes(), ETag=entry.get("lfs", entry)["oid"])
            else:
                self.refuse(404, "EntryNotFound")

        do_HEAD = do_POST = do_GET

        def answer_api(self, repo, call, subfolder):
            entries = [describe(file) for file in sorted(self.folder.iterdir())]
            if call == "paths-info":
                form = self.rfile.read(int(self.headers["Content-Length"])).decode()
                answer = [entry for entry in entries if entry["path"] in parse_qs(form)["paths"]]
            elif call == "tree" and subfolder:
                return self.refuse(404, "EntryNotFound")
            elif call == "tree":
                answer = entries
            else:
                siblings = [e | {"rfilename": e["path"], "blobId": e["oid"]} for e in entries]
                answer = {"id": repo, "sha": self.commit, "siblings": siblings}
                answer["gated"] = "auto" if repo in gated else False
            self.send(200, json.dumps(answer).encode())

        def refuse(self, status, code):
            self.send(status, b"{}", **{"X-Error-Code": code})

        def send(self, status, body, **headers):
            self.send_response(status)
            for name, value in (headers | {"X-Repo-Commit": self.commit}).items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

    return Hub
