"""Judges on loopback: one that follows a script, and one with Gemini's limits."""

import json
import threading
from http.server import BaseHTTPRequestHandler

GOOD = '{"coherence": 4, "creativity": 2}'
KEY = "sk-very-secret-value"


def completion(text, model=None):
    return {"choices": [{"message": {"content": text}}], "model": model}


class Script:
    """Replies in turn, then repeats the last.

    A reply is a status, a text, (status, body), (status, body, headers), None to hang, or a
    function that returns one of these for the request's body.
    """

    def __init__(self, *replies):
        self.replies, self.requests, self.headers = list(replies), [], []
        self.at_once = self.most_at_once = 0
        self.lock, self.released = threading.Lock(), threading.Event()

    def handler(script):
        class Handler(BaseHTTPRequestHandler):
            def answer(self, status, body, headers=None):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                for name, value in (headers or {}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def do_GET(self):
                script.headers.append(dict(self.headers))
                self.answer(200, {"data": [{"id": "served-model"}]})

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                with script.lock:
                    script.headers.append(dict(self.headers))
                    script.requests.append((self.headers["Authorization"], body))
                    reply = script.replies.pop(0) if script.replies[1:] else script.replies[0]
                    script.at_once += 1
                    script.most_at_once = max(script.most_at_once, script.at_once)
                reply = reply(body) if callable(reply) else reply
                script.released.wait(30 if reply is None else 0.005)
                with script.lock:
                    script.at_once -= 1
                if isinstance(reply, int):
                    self.answer(reply, {"error": {"message": self.headers["Authorization"]}})
                elif isinstance(reply, tuple):
                    self.answer(*reply)
                elif reply is not None:
                    self.answer(200, completion(reply))

        return Handler


class Clock:
    """Time passes only when a thread sleeps."""

    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now

    def sleep(self, seconds):
        self.now += max(0, seconds)


def quota_error(period, seconds):
    """In the form of Gemini's, which has a short `retryDelay` for either period."""
    details = [
        {"violations": [{"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{int(seconds)}s"},
    ]
    return 429, [{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}}]


class FreeTier:
    """A reply for a Script."""

    def __init__(self, clock, per_minute, per_day):
        self.clock, self.per_minute, self.left_today = clock, per_minute, per_day
        self.accepted, self.refused = [], 0  # the time and the story of each accepted call
        self.lock = threading.Lock()

    def __call__(self, body):
        with self.lock:
            now = self.clock()
            recent = [time for time, _ in self.accepted if time > now - 60]
            if self.left_today and len(recent) < self.per_minute:
                self.left_today -= 1
                self.accepted.append((now, body["messages"][1]["content"]))
                return 200, completion(GOOD, "real-judge-001")
            self.refused += 1
            if self.left_today:
                return quota_error("Minute", recent[0] + 60 - now)
            return quota_error("Day", 7)
