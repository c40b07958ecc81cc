#!/usr/bin/env python3
"""Makes NAME a member of the team server, who can't delete runs or models. A new user is created first.

MLflow lets whoever creates an experiment or a registered model delete all that it holds, whoever made that.
The grants below take precedence over that right.
"""

import argparse
import base64
import getpass
import json
import sys
import urllib.error
import urllib.request

PROTECTED = ("run", "logged_model", "registered_model_version")


def post(server: str, admin_password: str, path: str, content: dict[str, str]) -> str:
    """Calls the server as its admin. Returns MLflow's error code, unless the error is one to stop for."""
    login = base64.b64encode(f"admin:{admin_password}".encode()).decode()
    headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
    request = urllib.request.Request(
        f"{server.rstrip('/')}/api/{path}", json.dumps(content).encode(), headers
    )
    try:
        urllib.request.urlopen(request, timeout=30).close()
        return ""
    except urllib.error.HTTPError as error:
        answer = json.load(error) if "json" in error.headers.get_content_type() else {}
        if answer.get("error_code") in ("RESOURCE_ALREADY_EXISTS", "RESOURCE_DOES_NOT_EXIST"):
            return answer["error_code"]
        cause = "the admin's password is wrong" if error.code == 401 else answer.get("message", error.reason)
        sys.exit(f"Error: {cause}")
    except OSError as error:
        sys.exit(f"Error: {server} can't be reached ({error}). Start it, or give --server.")


def main() -> None:
    """Asks for the passwords, and adds the member."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--server", default="http://localhost:5000")
    options = parser.parse_args()
    admin = options.server, getpass.getpass("Password of admin: ")
    for resource_type in PROTECTED:
        grant = {"username": options.name, "resource_type": resource_type, "resource_id": "*"}
        request = *admin, "3.0/mlflow/users/permissions/grant", grant | {"permission": "EDIT"}
        if post(*request) == "RESOURCE_DOES_NOT_EXIST":
            password = getpass.getpass(f"New password of {options.name}, 12 characters or more: ")
            post(*admin, "2.0/mlflow/users/create", {"username": options.name, "password": password})
            post(*request)
    print(f"{options.name} is a member.")


if __name__ == "__main__":
    main()
