"""A stand-in for GitHub's API, with just enough for `gh`. GraphQL gets the fields that it asks for."""

import io
import json
import zipfile

from graphql import FieldNode, FragmentSpreadNode, OperationDefinitionNode, parse, value_from_ast_untyped

from tests.support.tokens import fill

API = "https://api.github.com"
STORAGE = "productionresultssa1.blob.core.windows.net"
LOG_LINE = "AssertionError: 41 != 42"


def repository(owner, name):
    url = f"https://github.com/{owner}/{name}"
    pull = {"id": f"PR_{owner}", "number": 7, "url": f"{url}/pull/7", "state": "OPEN"}
    return {
        "id": f"R_{owner}",
        "name": name,
        "owner": {"login": owner},
        "hasIssuesEnabled": True,
        "viewerPermission": "WRITE",
        "defaultBranchRef": {"name": "main"},
        "pullRequest": pull,
        "pullRequests": {"nodes": []},
    }


class GitHub:
    def __init__(self):
        self.mutations = []  # the name and the input of each
        self.log_url = f"https://{STORAGE}/actions-results/logs.zip?se=2030-01-01&sig={fill('<a43>')}%3D&sp=r"
        job = {"id": 2, "name": "build", "status": "completed", "conclusion": "failure", "run_id": 1}
        job["steps"] = [{"name": "Test", "number": 1, "status": "completed", "conclusion": "failure"}]
        runs = "/repos/acme/app/actions/runs/1"
        run = {"id": 1, "workflow_id": 3, "status": "completed", "conclusion": "failure"}
        self.routes = {
            "/graphql": self._graphql,
            "/repos/": _answering({}),
            runs: _answering({**run, "jobs_url": f"{API}{runs}/jobs"}),
            f"{runs}/jobs": _answering({"total_count": 1, "jobs": [job]}),
            f"{runs}/logs": lambda handler: handler.reply(b"", 302, {"Location": self.log_url}),
            "/repos/acme/app/actions/workflows/3": _answering({"id": 3, "name": "CI"}),
            "/actions-results/": _logs,
        }

    def _graphql(self, handler):
        request = json.loads(handler.received.body)
        definitions = parse(request["query"]).definitions
        [operation] = [item for item in definitions if isinstance(item, OperationDefinitionNode)]
        fragments = {item.name.value: item for item in definitions if item is not operation}
        data = {}
        for field in operation.selection_set.selections:
            given = {a.name.value: value_from_ast_untyped(a.value, request.get("variables")) for a in field.arguments}
            whole = {"login": "tester"}
            if field.name.value == "repository":
                whole = {**repository(given["owner"], given["name"]), "parent": None}
                whole["templateRepository"] = repository("stranger", "app")
            elif "input" in given:
                self.mutations.append((field.name.value, given["input"]))
                whole = {**repository("acme", "app"), "commentEdge": {"node": {"url": "https://github.com/comment"}}}
            data[(field.alias or field.name).value] = _selected(whole, field, fragments)
        _answering({"data": data})(handler)


def _selected(value, node, fragments):
    if isinstance(value, list):
        return [_selected(item, node, fragments) for item in value]
    if not isinstance(value, dict):
        return value
    found = {}
    for item in node.selection_set.selections:
        if isinstance(item, FieldNode):
            found[(item.alias or item.name).value] = _selected(value.get(item.name.value), item, fragments)
        else:
            inner = fragments[item.name.value] if isinstance(item, FragmentSpreadNode) else item
            found |= _selected(value, inner, fragments)
    return found


def _answering(document):
    return lambda handler: handler.reply(json.dumps(document).encode(), headers={"Content-Type": "application/json"})


def _logs(handler):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("build/1_Test.txt", f"{LOG_LINE}\n")
    handler.reply(content.getvalue())
