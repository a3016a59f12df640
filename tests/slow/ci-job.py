"""Stands in for a CI service, as far as the templates in ci/ need one.

ci-job.py github ACTION NAME=VALUE...   runs the action's shell steps with those inputs, and prints its artifact's path
ci-job.py gitlab TEMPLATE               runs the template's script, and prints the paths of its artifacts
ci-job.py workflow ACTION               prints the action's steps as a workflow, since actionlint checks only those
"""
import os
import re
import subprocess
import sys
import tempfile

import yaml


def run_action(action, given):
    values = {f"inputs.{name}": given.get(name, spec.get("default")) for name, spec in action["inputs"].items()}

    def expand(text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: values[match[1]], text)

    status = 0
    for step in action["runs"]["steps"]:
        if "uses" in step:
            print("artifact", expand(step["with"]["path"]))
            continue
        with tempfile.NamedTemporaryFile("r") as outputs:
            variables = {name: expand(value) for name, value in step["env"].items()}
            status = subprocess.call([step["shell"], "-eo", "pipefail", "-c", step["run"]],
                                     env={**os.environ, **variables, "GITHUB_OUTPUT": outputs.name})
            for line in outputs.read().splitlines():
                name, value = line.split("=", 1)
                values[f"steps.{step['id']}.outputs.{name}"] = value
        if status and step["id"] == "unpack":
            break
    return status


def run_template(job):
    status = subprocess.call(["sh", "-ec", "\n".join(job["script"])])
    for path in job["artifacts"]["paths"] + [job["artifacts"]["reports"]["junit"]]:
        print("artifact", path)
    return status


def as_workflow(action):
    inputs = {name: {**spec, "type": "string"} for name, spec in action["inputs"].items()}
    return {"on": {"workflow_call": {"inputs": inputs}},
            "jobs": {"action": {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]}}}


def main(mode, path, *assignments):
    with open(path) as file:
        document = yaml.safe_load(file)
    if mode == "github":
        return run_action(document, dict(text.split("=", 1) for text in assignments))
    if mode == "gitlab":
        return run_template(document[".ptd"])
    yaml.safe_dump(as_workflow(document), sys.stdout)
    return 0


sys.exit(main(*sys.argv[1:]))
