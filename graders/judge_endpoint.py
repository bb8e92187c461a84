"""A judge behind an OpenAI-compatible endpoint.

It is called with a plain HTTP client. OpenAI's own client adds keys, account ids and headers from
the environment to the requests for any host.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from dllm_bench.errors import GradingError, first_line
from dllm_bench.graders import judge_pace
from dllm_bench.graders.judge_settings import JudgeSettings

if TYPE_CHECKING:
    from httpx2 import Response

Messages = list[dict[str, str]]
# Status 400 can mean a blocked prompt, a wrong key or an unknown model. Only its text tells.
BLOCKED_PROMPT = re.compile(r"(?i)content[_ ](?:filter|policy)|prohibited_content|block_?reason")
REFUSED_KEY = re.compile(r"(?i)api[_ ]key")
UNKNOWN_MODEL = re.compile(
    r"(?i)model.*(?:not[_ ]found|not exist|no longer|retired|deprecated)|(?:unknown|invalid) model"
)
# What reading a body raises, if the server is not quite compatible.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


class Reply(NamedTuple):
    text: str
    model: str | None  # the one that replied, if the service says; it may reroute a name


class FilteredError(GradingError):
    """The judge's service refuses to read or to score this story."""


def reply_text(completion: dict[str, Any]) -> str:
    """The text of a chat completion. Raises FilteredError if the service withheld it."""
    if completion.get("error"):  # some proxies send errors with status 200
        raise ValueError("the reply is an error")
    if not completion.get("choices"):
        raise FilteredError("the prompt was blocked")
    choice = completion["choices"][0]
    message = choice.get("message") or {}
    reason = str(choice.get("finish_reason"))
    is_withheld = choice.get("message") is None and reason != "length"
    if is_withheld or reason.startswith("content_filter") or message.get("refusal"):
        raise FilteredError(f"the reply was withheld, with the finish reason {reason:.60}")
    return str(message.get("content") or "")


def is_rate_limit(response: "Response") -> bool:
    if response.status_code == 503:
        return judge_pace.asked_delay(response) is not None
    return response.status_code == 429


class Endpoint:
    def __init__(self, settings: JudgeSettings, key: str, may_wait: bool = True) -> None:
        """Unless it `may_wait`, a rate limit raises PostponedError at once."""
        import httpx2

        if not (key.isascii() and key.isprintable()):
            raise GradingError(f"{settings.api_key_env} holds characters that no key has.")
        self._settings = settings
        self._key = key
        self._pace = judge_pace.Pace(max_pauses=settings.retries if may_wait else 0)
        self._client = httpx2.Client(
            base_url=str(settings.base_url),
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=settings.timeout,
            follow_redirects=False,  # the stories would go wherever the server points
            trust_env=not settings.is_on_this_machine,  # a proxy would see the key in the clear
        )

    @cached_property
    def model(self) -> str:
        if self._settings.model:
            return self._settings.model
        response = self._request("GET", "models")
        try:
            served = [str(model["id"]) for model in response.json()["data"]]
        except MALFORMED:
            raise self._bad_response(response) from None
        if len(served) != 1:
            raise GradingError(f"The judge's server has {len(served)} models; set judge.model.")
        return served[0]

    def reply(self, messages: Messages, criteria: Sequence[str]) -> Reply:
        body = {
            "model": self.model,
            "messages": messages,
            "temperature": 0,
            "max_tokens": self._settings.max_tokens,
        }
        response = self._request("POST", "chat/completions", body)
        if response.status_code == 400 and BLOCKED_PROMPT.search(response.text):
            raise FilteredError("the prompt was blocked")
        if not response.is_success:
            raise self._bad_response(response)
        try:
            completion = response.json()
            text = reply_text(completion)
        except MALFORMED:
            raise self._bad_response(response) from None
        model = self._without_key(str(completion.get("model") or ""))
        return Reply(self._without_key(text), model[:200] or None)

    def _request(self, method: str, path: str, body: Any = None) -> "Response":
        """Tries again after a time-out, a lost connection or a fault of the server."""
        import httpx2

        for retries in count():
            is_last = retries == self._settings.retries
            try:
                response = self._send_when_allowed(method, path, body)
            except httpx2.RequestError as error:
                if is_last:
                    is_slow = isinstance(error, httpx2.TimeoutException)
                    raise self._failure(first_line(error), self._silence_cure(is_slow)) from None
            else:
                if is_last or not (response.is_server_error or response.status_code == 408):
                    break
            judge_pace.sleep(min(0.5 * 2**retries, judge_pace.LONGEST_BACKOFF))
        return response

    def _send_when_allowed(self, method: str, path: str, body: Any) -> "Response":
        while True:
            ticket = self._pace.wait()
            response = self._client.request(method, path, json=body)
            if not is_rate_limit(response):
                self._pace.accepted()
                return response
            self._pace.refused(ticket, response)

    def _bad_response(self, response: "Response") -> GradingError:
        cause = f"status {response.status_code}: {' '.join(response.text.split())}"
        return self._failure(cause, self._status_cure(response))

    def _failure(self, cause: str, cure: str) -> GradingError:
        cause = self._without_key(cause)[:300]
        failure = f"The judge at {self._settings.base_url} failed ({cause}). {cure}"
        return GradingError(self._without_key(failure.strip()))

    def _silence_cure(self, is_slow: bool) -> str:
        if is_slow:
            return "It did not reply in time. Check judge.base_url, or raise judge.timeout."
        if self._settings.api_key_env:
            return (
                "No server answers there. Check judge.base_url. On a machine that is offline, "
                f"unset {self._settings.api_key_env} and grade later with `dllm-bench regrade`."
            )
        return "No server answers there. Start it, or correct judge.base_url."

    def _status_cure(self, response: "Response") -> str:
        settings = self._settings
        status = response.status_code
        if response.has_redirect_location:
            target = response.headers["location"]
            return f"It redirects to {target!r}. If you trust that, put it in judge.base_url."
        if status in (404, 410) or (status in (400, 403) and UNKNOWN_MODEL.search(response.text)):
            model = f"The model {settings.model}" if settings.model else "The model"
            return (
                f"{model} is retired or unknown there. "
                "Name a current one with judge.model=, and check judge.base_url."
            )
        if status in (401, 403) or (status == 400 and REFUSED_KEY.search(response.text)):
            if settings.api_key_env:
                return f"It refused the key. Put a valid one in {settings.api_key_env}."
            return (
                "It wants a key, and none was sent. Name the variable that holds the key for this "
                "URL with judge.api_key_env=."
            )
        return ""

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text
