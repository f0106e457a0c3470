"""The oidc-provider package as an identity provider, and a person who logs in there."""

import contextlib
import re
import secrets
import subprocess

import httpx

from harness.mcp_clients import JS, NODE, node_environment


class Provider:
    def __init__(self, issuer, secret):
        self.issuer, self.secret = issuer, secret

    def post(self, path, client, **form):
        sent = httpx.post(self.issuer + path, data=form, auth=(client, self.secret), trust_env=False)
        return sent.raise_for_status()

    def token(self, resource, client="robot", scope="sandbox"):
        form = {"grant_type": "client_credentials", "resource": resource, "scope": scope}
        return self.post("/token", client, **form).json()["access_token"]

    def register(self, redirect):
        """Returns the ID and the secret of a new client."""
        made = httpx.post(self.issuer + "/reg", json={"redirect_uris": [redirect]}, trust_env=False)
        return made.raise_for_status().json()["client_id"], made.json()["client_secret"]

    def log_in(self, page, name="ada"):
        """Fills in the provider's forms, and returns the URL that it then sends the browser to."""
        with httpx.Client(trust_env=False) as browser:
            answer = browser.get(page)
            for _ in range(10):
                if not answer.is_redirect:
                    prompt = re.search(r'name="prompt" value="(\w+)"', answer.text)
                    assert prompt, answer.text
                    answer = browser.post(
                        answer.url, data={"prompt": prompt[1], "login": name, "password": "-"}
                    )
                elif str(answer.next_request.url).startswith(self.issuer + "/"):
                    answer = browser.send(answer.next_request)
                else:
                    return answer.next_request.url
        raise AssertionError("the login does not end")


@contextlib.contextmanager
def provider():
    secret = secrets.token_hex(16)
    command = [NODE, JS / "identity_provider.mjs", secret]
    with subprocess.Popen(command, env=node_environment(), stdout=subprocess.PIPE, text=True) as process:
        try:
            issuer = next(line.split()[1] for line in process.stdout if line.startswith("issuer "))
            yield Provider(issuer, secret)
        finally:
            process.kill()
