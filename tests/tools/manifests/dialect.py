"""Making Gitea answer as GitHub's docs say GitHub does, where the manifest tells them apart."""

import json
import re
import textwrap

from tests.support.provider import Answer

_LABEL = r"(.*?)((?:/issues/\d+)?/labels/)(.*)"


class AsGitHub:
    def __init__(self, gitea):
        self._gitea = gitea
        self._reasons = {}

    def __call__(self, request):
        method, target = request.method, request.target.removeprefix("/v1")
        body = json.loads(request.content) if request.content else None
        if "/contents/" in target and method == "POST":
            return Answer(404, {"message": "Not Found"})
        if "/contents/" in target and method == "PUT" and "sha" not in body:
            method = "POST"
        if method == "DELETE" and (on := re.fullmatch(_LABEL, target)):
            label = self._gitea.get(f"{on[1]}/labels/{on[3]}")
            if on[3].isdigit() or not label.is_success:
                return Answer(404, {"message": "Label does not exist"})
            target = f"{on[1]}{on[2]}{label.json()['id']}"
        if method == "PATCH" and "state" in body:
            usual = "completed" if body["state"] == "closed" else "reopened"
            self._reasons[int(target.rpartition("/")[2])] = body.get("state_reason", usual)
        headers = {"Authorization": request.headers["Authorization"]}
        reply = self._gitea.request(method, target, json=body, headers=headers)
        if not reply.content:
            return Answer(reply.status_code)
        found = json.loads(reply.content, object_hook=self._object)
        return Answer(reply.status_code, [] if found is None else found)

    def _object(self, found):
        found.pop("exclusive", None)
        if {"id", "timestamp"} <= found.keys():
            return {"sha": found["id"], "node_id": "C_1"}
        if found.get("encoding") == "base64":
            found["content"] = textwrap.fill(found["content"], 60) + "\n"
        if "color" in found:
            found["description"] = found["description"] or None
        if "pull_request" in found:
            found.update(body=found["body"] or None, assignees=found["assignees"] or [])
            found["state_reason"] = self._reasons.get(found["number"])
            if found["pull_request"] is None:
                del found["pull_request"]
        return found
