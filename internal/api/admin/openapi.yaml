openapi: 3.1.0
info:
  title: Caisson
  version: "1"
  summary: What Caisson has beyond E2B's API.
  license: {name: Apache-2.0, identifier: Apache-2.0}
security:
  - apiKey: []
paths:
  /healthz:
    get:
      summary: Whether the server answers
      security: []
      responses:
        "200": {description: It does.}
  /readyz:
    get:
      summary: Whether the pools have been warmed
      security: []
      responses:
        "200": {description: They have.}
        "503": {description: The server is draining or a pool is being filled for the first time.}
  /metrics:
    get:
      summary: Totals for Prometheus
      security: []
      responses:
        "200": {description: The text exposition format.}
  /caisson/v1/openapi.yaml:
    get:
      summary: This file
      security: []
      responses:
        "200": {description: The description.}
  /caisson/v1/status:
    get:
      summary: The server's version and load, and whose key this is
      responses:
        "200":
          description: The status.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/policy/reload:
    post:
      summary: Read the policy file again (operator)
      description: With 400 the file has an error, and the old policy stays in force.
      responses:
        "200":
          description: The new policy is in force, for running sandboxes too.
          content: {application/json: {schema: {$ref: "#/components/schemas/Reloaded"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/drain:
    get:
      summary: How far a drain has come (operator)
      responses:
        "200":
          description: The drain.
          content: {application/json: {schema: {$ref: "#/components/schemas/Drain"}}}
        default: {$ref: "#/components/responses/Error"}
    put:
      summary: Refuse new work, and pause what still runs after a timeout (operator)
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                timeoutSeconds: {type: number, minimum: 0, maximum: 2592000, default: 600}
      responses:
        "200":
          description: The drain has begun, or has a new deadline.
          content: {application/json: {schema: {$ref: "#/components/schemas/Drain"}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      summary: Take new work again, and resume what the drain paused (operator)
      responses:
        "200":
          description: The drain is over.
          content: {application/json: {schema: {$ref: "#/components/schemas/Drain"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/cluster/workers:
    get:
      summary: A cluster's workers, oldest first (operator)
      description: A single machine answers 501.
      responses:
        "200":
          description: The workers.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Worker"}}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/cluster/webhook-key:
    get:
      summary: The key that a cluster signs its webhooks with (operator)
      description: A single machine answers 501, and has it in keys/webhook.
      responses:
        "200":
          description: The key, as libraries for Standard Webhooks take it.
          content: {application/json: {schema: {type: object, required: [key], properties: {key: {type: string}}}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/sandboxes/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      summary: A sandbox's profile and limits, and for a day after its end the cause
      responses:
        "200":
          description: The sandbox.
          content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/sign-in:
    get:
      summary: Whether people can sign in at an identity provider
      security: []
      responses:
        "200":
          description: What there is beside keys.
          content: {application/json: {schema: {type: object, required: [oidc], properties: {oidc: {type: boolean}, url: {type: string}}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: Start a session, whose token is taken wherever a key is
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: Exactly one of these.
              properties:
                key: {type: string}
                link: {type: string, description: A one-time code.}
                oidc:
                  type: object
                  required: [attempt, state, code]
                  properties: {attempt: {type: string}, state: {type: string}, code: {type: string}}
      responses:
        "201":
          description: The session, with its token.
          content: {application/json: {schema: {$ref: "#/components/schemas/Session"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/sign-in/oidc:
    post:
      summary: Begin a sign-in at the identity provider
      security: []
      responses:
        "200":
          description: The provider's page, and the attempt to bring back with its answer.
          content: {application/json: {schema: {type: object, required: [url, attempt], properties: {url: {type: string}, attempt: {type: string}}}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/sign-in/links:
    post:
      summary: Make a code that signs one browser in as this key, within five minutes
      responses:
        "201":
          description: The code, and the policy's console.url.
          content: {application/json: {schema: {type: object, required: [code, expiresAt], properties: {code: {type: string}, expiresAt: {type: string, format: date-time}, url: {type: string}}}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/sessions:
    get:
      summary: The caller's sessions, or for an admin the team's
      responses:
        "200":
          description: The sessions, newest first.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Session"}}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/sessions/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    delete:
      summary: Sign out of one
      responses:
        "204": {description: It has ended.}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/pools:
    get:
      summary: The built-in templates' pools, or for the operator all
      responses:
        "200":
          description: The pools.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Pool"}}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/sandboxes:
    get:
      summary: The team's newest 100 sandboxes, with five minutes of their usage
      parameters:
        - {name: state, in: query, schema: {type: string, enum: [live, ended], default: live}}
        - {name: search, in: query, schema: {type: string}, description: "Part of an ID, template, principal, profile or value of the metadata. Of ended ones, the newest 1000 are searched."}
      responses:
        "200":
          description: The sandboxes.
          content: {application/json: {schema: {$ref: "#/components/schemas/Overview"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/sandboxes/{id}/timeline:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      summary: A sandbox's audit events, without system calls, keystrokes and listings
      parameters:
        - {name: from, in: query, schema: {type: integer}, description: "An earlier answer's next. Without it, the latest are given."}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 5000, default: 500}}
      responses:
        "200":
          description: The events, oldest first.
          content: {application/json: {schema: {$ref: "#/components/schemas/Timeline"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/sandboxes/{id}/output:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      summary: The recent output of a sandbox's cells and commands (its creator, or an admin)
      parameters:
        - {name: after, in: query, schema: {type: integer}, description: An earlier answer's revision.}
      responses:
        "200":
          description: The calls whose output has changed.
          content: {application/json: {schema: {$ref: "#/components/schemas/RecentOutput"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/sandboxes/{id}/terminals:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      summary: Run a login shell, until it ends or the caller hangs up
      description: It is recorded under the caller, who can then approve nothing for this sandbox.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/TerminalSize"}}}
      responses:
        "200":
          description: What the terminal shows, as it comes.
          headers: {Caisson-Pid: {schema: {type: integer}}}
          content: {application/octet-stream: {}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/sandboxes/{id}/terminals/{pid}:
    parameters: [{$ref: "#/components/parameters/id"}, {name: pid, in: path, required: true, schema: {type: integer}}]
    post:
      summary: Type into a terminal, or resize it
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, properties: {data: {type: string, contentEncoding: base64}, size: {$ref: "#/components/schemas/TerminalSize"}}}
      responses:
        "204": {description: The terminal has it.}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/sandboxes/{id}/usage:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      summary: What a running sandbox costs the host, by its cgroup
      responses:
        "200":
          description: The usage.
          content: {application/json: {schema: {$ref: "#/components/schemas/Usage"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/keys:
    get:
      summary: List a team's keys (admin)
      parameters: [{$ref: "#/components/parameters/team"}]
      responses:
        "200":
          description: The keys, without their secrets.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Key"}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: Make a key (admin)
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._@-]{0,62}$"}
                role: {$ref: "#/components/schemas/Role"}
                team: {type: string, description: "The caller's, unless the operator names another."}
                profiles: {type: array, items: {type: string}, description: Without any it has those of the key that makes it.}
                expiresAt: {type: string, format: date-time, description: At the latest that of the key that makes it.}
              additionalProperties: false
      responses:
        "201":
          description: The key, with its secret for this once.
          content: {application/json: {schema: {$ref: "#/components/schemas/Key"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/keys/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    delete:
      summary: Revoke a key (admin)
      responses:
        "204": {description: "It no longer works, nor do the tokens that it was given."}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/teams:
    get:
      summary: List all teams for the operator, and for others their own
      responses:
        "200":
          description: The teams, by name.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Team"}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: Make a team (operator)
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/TeamSettings"
                - {type: object, required: [name], properties: {name: {type: string, pattern: "^[a-z][a-z0-9-]{0,62}$"}}}
      responses:
        "201":
          description: The team, which has no keys yet.
          content: {application/json: {schema: {$ref: "#/components/schemas/Team"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/teams/{name}:
    parameters: [{$ref: "#/components/parameters/name"}]
    get:
      summary: A team's quotas, and what it uses of them (its members, and the operator)
      responses:
        "200":
          description: The team.
          content: {application/json: {schema: {$ref: "#/components/schemas/Team"}}}
        default: {$ref: "#/components/responses/Error"}
    patch:
      summary: Change a team's profiles or quotas (operator)
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/TeamSettings"}}}
      responses:
        "200":
          description: The team as it now is.
          content: {application/json: {schema: {$ref: "#/components/schemas/Team"}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      summary: Remove a team, with its keys, secrets and cassettes (operator)
      parameters:
        - {name: force, in: query, description: "Also delete its sandboxes, snapshots, volumes and templates.", schema: {type: boolean}}
      responses:
        "204": {description: Only its usage and its audit records are left.}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/usage:
    get:
      summary: What sandboxes have used, in the caller's team (admin) or in all (operator)
      parameters:
        - {name: team, in: query, schema: {type: string}}
        - {name: from, in: query, description: Rounded down to the hour., schema: {type: string, format: date-time}}
        - {name: to, in: query, description: Rounded up to the hour., schema: {type: string, format: date-time}}
        - {name: per, in: query, description: In UTC., schema: {type: string, enum: [hour, day, month]}}
        - {name: principals, in: query, description: Keep apart those who created the sandboxes., schema: {type: boolean}}
        - {name: format, in: query, schema: {type: string, enum: [json, csv], default: json}}
      responses:
        "200":
          description: Sums by team, time and principal. There is none for a period with no use.
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/TeamUsage"}}}
            text/csv: {}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/bom:
    get:
      summary: The server's bill of materials (operator)
      parameters:
        - {name: only, in: query, schema: {type: array, items: {type: string, enum: [templates, runtimes, mcp, skills, endpoints]}}}
        - {name: template, in: query, description: Templates or images to list in place of all templates., schema: {type: array, items: {type: string}}}
      responses:
        "200":
          description: CycloneDX 1.6. A server has no skills of its own.
          content: {application/vnd.cyclonedx+json: {schema: {type: object, required: [bomFormat, specVersion]}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/sandboxes/{id}/report:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      summary: What a sandbox ran, changed, reached and was refused, from the audit log
      responses:
        "200":
          description: The report. Much of its text was chosen by the guest.
          content: {application/json: {schema: {$ref: "#/components/schemas/Report"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/sandboxes/{id}/attempts:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      summary: What a sandbox asked of the network, from the audit log
      responses:
        "200":
          description: Each different attempt.
          content: {application/json: {schema: {$ref: "#/components/schemas/Attempts"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/sandboxes/{id}/audit:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      summary: Export a sandbox's record with proofs, which "caisson audit verify" checks offline (admin)
      parameters: [{$ref: "#/components/parameters/team"}]
      responses:
        "200":
          description: JSON lines, to be kept byte for byte.
          content: {application/octet-stream: {schema: {type: string}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/audit/events:
    get:
      summary: Read the team's events from the audit log, in its order (admin)
      parameters:
        - {$ref: "#/components/parameters/team"}
        - {name: sandbox, in: query, schema: {type: string}}
        - {name: action, in: query, description: One action or a family such as egress., schema: {type: string}}
        - {name: principal, in: query, schema: {type: string}}
        - {name: source, in: query, schema: {enum: [host, guest, kernel]}}
        - {name: since, in: query, schema: {type: string, format: date-time}}
        - {name: until, in: query, schema: {type: string, format: date-time}}
        - {name: from, in: query, description: The least index., schema: {type: integer, minimum: 0}}
        - {name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 10000, default: 1000}}
        - {name: last, in: query, description: The last that match in place of the first., schema: {type: boolean}}
      responses:
        "200":
          description: A page of up to about 8 MiB.
          content: {application/json: {schema: {$ref: "#/components/schemas/AuditPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/audit/checkpoint:
    get:
      summary: A signed checkpoint of every record so far, and the public key (any key)
      responses:
        "200":
          description: The checkpoint.
          content: {application/json: {schema: {$ref: "#/components/schemas/AuditCheckpoint"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/audit/sinks:
    get:
      summary: How far each sink has got (operator)
      responses:
        "200":
          description: The sinks, in the policy's order.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/AuditSink"}}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/audit/verify:
    post:
      summary: Check the whole audit log (operator)
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                key: {type: string, description: The public key that must have signed it.}
                checkpoint: {type: string, description: An earlier checkpoint that it must extend.}
      responses:
        "200":
          description: What was found. A good log has no problems.
          content: {application/json: {schema: {$ref: "#/components/schemas/AuditVerdict"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/secrets/{name}:
    parameters: [{$ref: "#/components/parameters/name"}]
    put:
      summary: Store an operator's secret (admin); E2B's /secrets lists and deletes it
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/SecretRequest"}}}
      responses:
        "200":
          description: The secret, without its value.
          content: {application/json: {schema: {$ref: "#/components/schemas/Secret"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/mcp/sessions:
    post:
      summary: Open a session of the MCP gateway
      description: >-
        Takes "Upgrade: caisson-mcp/1". The connection then carries lines, each with a first letter: M and a JSON-RPC
        message, either way; T and a JSON string for the caller's log; from the caller L and a lock file, D to end
        once all is answered, or E to end now.
      requestBody: {$ref: "#/components/requestBodies/MCPServers"}
      responses:
        "101": {description: "The session, which ends with the connection."}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/mcp/inspections:
    post:
      summary: Start MCP servers in sandboxes, and list what they offer
      description: Only the operator may inspect those of `mcp.config`.
      requestBody: {$ref: "#/components/requestBodies/MCPServers"}
      responses:
        "200":
          description: Each server as a lock file has it, or with an error. A scan adds what it did.
          content:
            application/json:
              schema:
                type: object
                required: [servers]
                properties:
                  lockFile: {type: string, description: "The operator's, if it holds. Only an admin is told."}
                  servers:
                    type: array
                    items:
                      type: object
                      required: [name, config]
                      properties:
                        name: {type: string}
                        error: {type: string}
                        config: {type: object}
                        tools: {type: object}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/verify:
    post:
      summary: Try each control in real sandboxes, and score the deployment
      description: For the operator. It answers when the probes have run, and with 409 while others do. A report of all controls is stored.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                profile: {type: string, description: By default the API's.}
                tier: {type: string, description: By default the profile's.}
                controls: {type: array, items: {type: string}, description: "IDs such as B1, or groups such as N. By default all."}
      responses:
        "200":
          description: The report.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Verification"}}
        default: {$ref: "#/components/responses/Error"}
    get:
      summary: The latest report of all controls
      description: For the operator. It is 404 if there has been none.
      parameters:
        - {name: format, in: query, schema: {type: string, enum: [json, html], default: json}}
      responses:
        "200":
          description: The report, or as a download a page that loads nothing.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Verification"}}
            application/octet-stream: {}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/guard:
    post:
      summary: Pass a text of up to 16 MiB through the output guard
      description: The actions are the sandbox's, or else the profile's, or else the default profile's.
      parameters:
        - {name: sandbox, in: query, description: With text/plain., schema: {type: string}}
        - {name: profile, in: query, description: With text/plain., schema: {type: string}}
        - {name: channel, in: query, description: With text/plain., schema: {type: string}}
      requestBody:
        required: true
        content:
          text/plain: {schema: {type: string}}
          application/json:
            schema:
              type: object
              required: [text]
              properties:
                text: {type: string}
                sandbox: {type: string}
                profile: {type: string}
                channel: {type: string, default: reply, description: Names the text's source in the audit log.}
      responses:
        "200":
          description: What may be passed on.
          content:
            application/json:
              schema:
                type: object
                required: [text, blocked, findings]
                additionalProperties: false
                properties:
                  text: {type: string, description: "With its masks, or empty if it is blocked."}
                  blocked: {type: boolean}
                  reason: {type: string}
                  unlisted: {type: integer, description: "How many findings came after the first 10,000."}
                  findings:
                    type: array
                    items:
                      type: object
                      required: [kind, rule, start, end, action]
                      additionalProperties: false
                      properties:
                        kind: {type: string, enum: [secret, credential, personal, injection, classifier]}
                        rule: {type: string}
                        start: {type: integer, description: In bytes of the text that was sent.}
                        end: {type: integer}
                        action: {type: string, enum: [record, mask, block]}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/workspaces:
    get:
      summary: List workspaces (an agent sees only its own)
      responses:
        "200":
          description: Oldest first.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Workspace"}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: Copy a git repository into a sandbox
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/WorkspaceRequest"}}}
      responses:
        "201":
          description: The copy.
          content: {application/json: {schema: {$ref: "#/components/schemas/Workspace"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/workspaces/repositories:
    get:
      summary: The repositories that the policy gives this key
      responses:
        "200":
          description: Their names.
          content: {application/json: {schema: {type: array, items: {type: string}}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/workspaces/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      summary: One workspace
      responses:
        "200":
          description: The workspace.
          content: {application/json: {schema: {$ref: "#/components/schemas/Workspace"}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      summary: Kill its sandbox and drop its reviews
      responses:
        "204":
          description: Its branches and worktrees stay.
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/workspaces/{id}/reviews:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      summary: Take the changes so far
      responses:
        "201":
          description: It replaces this key's last.
          content: {application/json: {schema: {$ref: "#/components/schemas/Review"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/workspaces/{id}/reviews/{review}/patch:
    parameters: [{$ref: "#/components/parameters/id"}, {name: review, in: path, required: true, schema: {type: string}}]
    get:
      summary: A review's patch
      responses:
        "200":
          description: In git's format, with binary files. It is a guest's text.
          content: {application/octet-stream: {}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/workspaces/{id}/apply:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      summary: Put a review on a new branch, in a worktree of its own
      description: If any change is held, the call waits for an approval.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ApplyRequest"}}}
      responses:
        "201":
          description: The branch.
          content: {application/json: {schema: {$ref: "#/components/schemas/Applied"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/alerts:
    get:
      summary: List alerts (an agent sees only its own)
      parameters:
        - {name: sandbox, in: query, schema: {type: string}}
        - {name: principal, in: query, schema: {type: string}}
        - {name: kind, in: query, schema: {$ref: "#/components/schemas/AlertKind"}}
        - {name: since, in: query, schema: {type: string, format: date-time}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - {name: from, in: query, schema: {type: integer, minimum: 0}, description: "An earlier answer's next, or 0. Without it, the latest are listed."}
      responses:
        "200":
          description: Oldest first.
          content:
            application/json:
              schema:
                type: object
                required: [alerts, next]
                properties:
                  alerts: {type: array, items: {$ref: "#/components/schemas/Alert"}}
                  next: {type: integer}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/alerts/holds/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    delete:
      summary: Let a sandbox that an alert has paused be resumed (approver)
      responses:
        "204":
          description: It is an ordinary paused sandbox.
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/alerts/baselines:
    get:
      summary: What is usual for each key (approver)
      responses:
        "200":
          description: By name.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Baseline"}}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/alerts/baselines/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string}}]
    delete:
      summary: Forget a key's baseline, and learn it again (admin)
      responses:
        "204":
          description: It is learning.
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/approvals:
    get:
      summary: List the actions that wait for a person (approver)
      responses:
        "200":
          description: Oldest first.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Approval"}}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/approvals/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      summary: One action that waits (approver)
      responses:
        "200":
          description: The action.
          content: {application/json: {schema: {$ref: "#/components/schemas/Approval"}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: Answer it (approver, and not its requester)
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Answer"}}}
      responses:
        "204":
          description: It is settled.
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/approvals/{id}/body:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      summary: The body that would be sent (approver)
      responses:
        "200":
          description: Its bytes.
          content: {application/octet-stream: {}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/cassettes:
    get:
      summary: List the recordings
      responses:
        "200":
          description: By name.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Cassette"}}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/cassettes/{name}:
    parameters: [{$ref: "#/components/parameters/name"}]
    delete:
      summary: Remove a recording
      responses:
        "204":
          description: It is gone.
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/cassettes/{name}/replay:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      summary: Run a recording's history again in a new sandbox
      responses:
        "200":
          description: What differed.
          content: {application/json: {schema: {$ref: "#/components/schemas/Replay"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/volumes:
    get:
      summary: List the volumes, with their quotas and how full they are
      responses:
        "200":
          description: By name.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Volume"}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: Make a volume. E2B's routes give its token, and delete it.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              additionalProperties: false
              properties:
                name: {type: string, pattern: "^[A-Za-z0-9_-]{1,128}$"}
                quota: {$ref: "#/components/schemas/Quota"}
                readOnly: {type: boolean}
                private: {type: boolean}
      responses:
        "201":
          description: The volume. What the quota left out has the policy's default.
          content: {application/json: {schema: {$ref: "#/components/schemas/Volume"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/volumes/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      summary: Describe a volume, by its ID or its name
      responses:
        "200":
          description: The volume.
          content: {application/json: {schema: {$ref: "#/components/schemas/Volume"}}}
        default: {$ref: "#/components/responses/Error"}
    patch:
      summary: Change a volume at once, also in running sandboxes (admin)
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                quota: {$ref: "#/components/schemas/Quota"}
                readOnly: {type: boolean}
                private: {type: boolean}
      responses:
        "200":
          description: The volume. What was left out is as it was.
          content: {application/json: {schema: {$ref: "#/components/schemas/Volume"}}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/images/prefetch:
    post:
      summary: Pull and flatten an image, so that a sandbox can start from it at once
      description: An agent key may fetch what `images.allow` names. A failure after the first line is that line's `error`.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [reference]
              properties:
                reference: {type: string}
      responses:
        "200":
          description: One JSON object to a line. Each has `progress`, but the last has `error`, or `image` with its `template`, `digest`, `sizeBytes` and `command`.
          content:
            application/x-ndjson: {}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/images:
    post:
      summary: Begin to import an image from its OCI configuration (operator)
      requestBody:
        required: true
        content:
          application/vnd.oci.image.config.v1+json: {}
      responses:
        "201":
          description: The image's reference, which works once no layer is missing.
          content:
            application/json:
              schema:
                type: object
                required: [reference, missing]
                properties:
                  reference: {type: string}
                  missing: {type: array, items: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/images/layers/{digest}:
    put:
      summary: Send a missing layer, compressed or not (operator)
      parameters:
        - {name: digest, in: path, required: true, schema: {type: string}, description: "The SHA-256 of the uncompressed layer, in hex."}
      requestBody:
        required: true
        content:
          application/octet-stream: {}
      responses:
        "204": {description: It is stored.}
        default: {$ref: "#/components/responses/Error"}
  /caisson/v1/templates/{id}/builds/{build}/cancel:
    post:
      summary: Stop a template's build
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
        - {name: build, in: path, required: true, schema: {type: string}}
      responses:
        "204": {description: "It is being stopped, and will end as an error."}
        default: {$ref: "#/components/responses/Error"}
components:
  requestBodies:
    MCPServers:
      description: >-
        One line of JSON. With no "servers" it means those of mcp.config in the policy, or "only" some of them; "scan" and
        "update" are for an inspection. "caisson mcp" also sends its own "servers" and "lock", and after the line a tar
        archive for each server that has a "size".
      required: true
      content:
        application/octet-stream: {}
  securitySchemes:
    apiKey: {type: apiKey, in: header, name: X-API-Key}
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
    team: {name: team, in: query, description: "The caller's, unless the operator names another.", schema: {type: string}}
    name: {name: name, in: path, required: true, schema: {type: string}}
  responses:
    Error:
      description: A refusal or a failure.
      content:
        application/json:
          schema:
            type: object
            required: [code, message]
            properties:
              code: {type: integer, description: The HTTP status.}
              message: {type: string}
  schemas:
    Verification:
      type: object
      required: [version, startedAt, seconds, caisson, host, server, policy, profile, tier, boundary, runtime, partial, score, earned, possible, controls]
      additionalProperties: false
      properties:
        version: {const: 1}
        startedAt: {type: string, format: date-time}
        seconds: {type: number}
        caisson: {type: string}
        host: {type: string}
        server: {type: boolean, description: False for a policy that was examined with no server.}
        policy: {type: object, required: [digest], additionalProperties: false, properties: {file: {type: string}, digest: {type: string}}}
        stale: {type: boolean, description: The server's policy has changed since.}
        profile: {type: string}
        tier: {type: string}
        boundary: {type: string}
        runtime: {type: string}
        partial: {type: boolean, description: Only some controls were chosen.}
        score: {type: integer, minimum: 0, maximum: 100}
        earned: {type: number}
        possible: {type: integer}
        notes: {type: array, items: {type: string}}
        controls:
          type: array
          items:
            type: object
            required: [id, group, title, weight, status, points, checks]
            additionalProperties: false
            properties:
              id: {type: string}
              group: {type: string}
              title: {type: string}
              weight: {type: integer}
              status: {type: string, enum: [pass, fail, not-checked]}
              method: {type: string, enum: [probe, settings], description: Absent if it was not checked.}
              points: {type: number}
              fix: {type: string}
              checks:
                type: array
                items:
                  type: object
                  required: [text]
                  additionalProperties: false
                  properties:
                    ok: {type: boolean, description: Absent for a note.}
                    text: {type: string, description: "It may hold a guest's words, so show it as text."}
                    setting: {type: boolean, description: "It was read, and not tried."}
    AuditPage:
      type: object
      required: [records, next, more]
      properties:
        records:
          type: array
          items:
            type: object
            required: [index]
            properties:
              index: {type: integer}
              event: {type: object}
              flaw: {enum: [torn, damaged], description: In place of the event.}
        next: {type: integer, description: The from of the page that follows.}
        more: {type: boolean}
    AuditCheckpoint:
      type: object
      required: [size, checkpoint, key]
      properties:
        size: {type: integer}
        checkpoint: {type: string}
        key: {type: string}
    AuditSink:
      type: object
      required: [kind, delivered]
      properties:
        kind: {enum: [file, syslog, otlp]}
        delivered: {type: integer, description: The index of the first record that it lacks.}
        error: {type: string}
    AuditVerdict:
      type: object
      required: [problems, size, checkpoint, key, prunedBefore, unsealed]
      properties:
        problems: {type: array, items: {type: string}}
        size: {type: integer}
        checkpoint: {type: string}
        key: {type: string}
        prunedBefore: {type: integer}
        adoptedBefore: {type: integer}
        unsealed: {type: integer}
        outsideSize: {type: integer}
    Role: {type: string, enum: [agent, approver, admin], default: agent}
    Principal:
      type: object
      required: [team, name, role]
      properties:
        team: {type: string}
        name: {type: string}
        role: {$ref: "#/components/schemas/Role"}
        profiles: {type: array, items: {type: string}, description: Left out if it may use all.}
        expiresAt: {type: string, format: date-time}
    Resource:
      type: string
      enum: [sandboxes, keptSandboxes, cpus, memoryBytes, snapshots, volumes, volumeBytes, templates, builds, startsPerMinute, requestsPerMinute]
    TeamSettings:
      type: object
      description: What is left out stays as it is.
      properties:
        profiles: {type: array, items: {type: string}, description: An empty list is all of them.}
        quotas:
          type: object
          description: Null lifts one.
          propertyNames: {$ref: "#/components/schemas/Resource"}
          additionalProperties: {type: [number, "null"], minimum: 0}
    Team:
      type: object
      required: [name, quotas, used]
      properties:
        name: {type: string}
        profiles: {type: array, items: {type: string}, description: Left out if it may use all.}
        quotas: &amounts {type: object, propertyNames: {$ref: "#/components/schemas/Resource"}, additionalProperties: {type: number}}
        used: *amounts
        createdAt: {type: string, format: date-time}
    TeamUsage:
      type: object
      required: [team, sandboxSeconds, cpuSeconds, memoryGiBSeconds, reservedGiBSeconds, egressBytes]
      properties:
        team: {type: string}
        principal: {type: string}
        from: {type: string, format: date-time}
        to: {type: string, format: date-time}
        sandboxSeconds: {type: number, description: Time that sandboxes were neither paused nor hibernating.}
        cpuSeconds: {type: number}
        memoryGiBSeconds: {type: number, description: Memory in use over that time.}
        reservedGiBSeconds: {type: number, description: Their limits on memory over that time.}
        egressBytes: {type: integer, description: Sent and received through the gateway.}
    Key:
      allOf:
        - $ref: "#/components/schemas/Principal"
        - type: object
          required: [id, createdAt]
          properties:
            id: {type: string}
            createdAt: {type: string, format: date-time}
            secret: {type: string}
    Affected:
      type: object
      required: [sandbox, outcome]
      properties:
        sandbox: {type: string}
        outcome: {type: string}
    Reloaded:
      type: object
      required: [file, digest, previous]
      properties:
        file: {type: string}
        digest: {type: string}
        previous: {type: string, description: The digest of the policy that it replaces.}
        needRestart: {type: array, items: {type: string}, description: The keys whose changes are not in force.}
        warnings: {type: array, items: {type: string}}
        affected: {type: array, items: {$ref: "#/components/schemas/Affected"}}
        workers:
          type: array
          description: A cluster's, each with the digest of the policy that it has read, or else an error.
          items: {type: object, required: [name], properties: {name: {type: string}, digest: {type: string}, error: {type: string}}}
    Worker:
      type: object
      required: [name, address, version, state, load, heardAt]
      properties:
        name: {type: string}
        address: {type: string}
        version: {type: string}
        state: {type: string, enum: [starting, taking, draining, silent]}
        load: {type: object, description: As the node of the status.}
        heardAt: {type: string, format: date-time, description: When any front last heard from it.}
    Drain:
      type: object
      required: [draining, running, builds, paused]
      properties:
        draining: {type: boolean}
        deadline: {type: string, format: date-time}
        running: {type: integer}
        builds: {type: integer}
        paused: {type: integer, description: The sandboxes that this drain has paused.}
        failed: {type: array, items: {$ref: "#/components/schemas/Affected"}}
    Status:
      type: object
      required: [version, caller, node]
      properties:
        version: {type: string}
        draining: {type: boolean}
        caller: {$ref: "#/components/schemas/Principal"}
        operator: {type: boolean, description: The caller is an admin of the team default.}
        node:
          type: object
          required: [running, capacity, queued, pooled, ready, warm, poolHits, poolMisses]
          properties:
            running: {type: integer}
            hibernating: {type: integer, description: Those of the running that are on disk.}
            capacity: {type: integer}
            queued: {type: integer}
            pooled: {type: integer}
            ready: {type: boolean, description: The default pools have been full at least once.}
            warm: {type: boolean, description: They are full now.}
            poolHits: {type: integer}
            poolMisses: {type: integer}
    Sandbox:
      type: object
      required: [id, principal, template, profile, tier, limits, state, startedAt, endAt]
      properties:
        id: {type: string}
        principal: {type: string}
        template: {type: string}
        profile: {type: string}
        tier: {type: string}
        limits:
          type: object
          required: [cpus, memoryBytes, diskBytes, outputBytes, processes, lifetimeSeconds]
          properties:
            cpus: {type: number}
            memoryBytes: {type: integer}
            diskBytes: {type: integer}
            outputBytes: {type: integer}
            processes: {type: integer}
            lifetimeSeconds: {type: number}
        state: {type: string, enum: [running, paused, ended]}
        hibernating: {type: boolean, description: "It counts as running, and is on disk until its next call."}
        notice: {type: string, description: Says why it has less of its state than its owner would expect.}
        waiting: {type: array, items: {type: string}, description: The IDs of its actions that wait for approval.}
        metadata: {type: object, additionalProperties: {type: string}}
        heldBy: {type: string, description: The kind of alert that keeps it paused until it is released.}
        marks:
          type: object
          description: What the three-way rule knows. Each says how it came about.
          additionalProperties: false
          properties: {private: {type: string}, untrusted: {type: string}}
        startedAt: {type: string, format: date-time}
        endAt: {type: string, format: date-time, description: "The deadline, or when it was paused or ended."}
        cause:
          type: string
          description: Why it ended. The last three are failures of Caisson, not of the code.
          enum: [killed, time, memory, processes, disk, guest_fault, policy, alert, expired, shutdown, crashed, lost, worker_lost]
        limit: {type: string, enum: [time, memory, processes]}
        reason: {type: string, description: The cause in words.}
    Usage:
      type: object
      required: [memoryBytes, cpuNanoseconds]
      properties:
        memoryBytes: {type: integer, description: "All that the cgroup is charged for, its page cache included."}
        cpuNanoseconds: {type: integer}
    Session:
      type: object
      required: [id, team, name, role, method, createdAt, expiresAt]
      properties:
        id: {type: string}
        team: {type: string}
        name: {type: string}
        role: {type: string, enum: [agent, approver, admin]}
        method: {type: string, enum: [key, oidc]}
        createdAt: {type: string, format: date-time}
        expiresAt: {type: string, format: date-time}
        token: {type: string, description: Given only at sign-in.}
    Pool:
      type: object
      required: [template, builtIn, profile, tier, ready, size, pinned, preparing, failed]
      properties:
        template: {type: string}
        builtIn: {type: boolean}
        profile: {type: string, description: That of its first caller.}
        tier: {type: string}
        ready: {type: integer}
        size: {type: integer}
        version: {type: string, description: Tells apart named templates of one name.}
        pinned: {type: boolean, description: It is kept however long it goes unused.}
        preparing: {type: boolean}
        failed: {type: boolean}
        lastUsed: {type: string, format: date-time}
    Overview:
      type: object
      required: [sandboxes, matching, running, paused]
      properties:
        matching: {type: integer}
        running: {type: integer}
        paused: {type: integer}
        sandboxes:
          type: array
          items:
            $ref: "#/components/schemas/Sandbox"
            required: [samples]
            properties:
              samples:
                type: array
                items: {type: object, required: [unix, cpus, memoryBytes], properties: {unix: {type: integer}, cpus: {type: number}, memoryBytes: {type: integer}}}
    Timeline:
      type: object
      required: [events, next, more]
      properties:
        next: {type: integer}
        more: {type: boolean, description: "There are others: after these with from, and else before them."}
        events:
          type: array
          items:
            type: object
            required: [index, time, action, principal, details]
            properties: {index: {type: integer}, time: {type: string, format: date-time}, action: {type: string}, principal: {type: string}, details: {type: object}}
    RecentOutput:
      type: object
      required: [enabled, calls, revision]
      properties:
        enabled: {type: boolean}
        revision: {type: integer}
        calls:
          type: array
          items:
            type: object
            required: [call, parts, droppedBytes]
            properties:
              call: {type: string, description: As in the details of its events.}
              droppedBytes: {type: integer}
              parts: {type: array, items: {$ref: "#/components/schemas/OutputPart"}}
    OutputPart:
      type: object
      description: All of it is a guest's word, and must not be shown as markup.
      required: [kind]
      properties:
        kind: {type: string, enum: [stdout, stderr, result, error]}
        text: {type: string}
        html: {type: string}
        svg: {type: string}
        png: {type: string, contentEncoding: base64}
        jpeg: {type: string, contentEncoding: base64}
        table:
          type: array
          description: The rows of the first table in html.
          items:
            type: array
            items: {type: object, required: [text], properties: {text: {type: string}, header: {type: boolean}, columns: {type: integer}, rows: {type: integer}}}
    TerminalSize:
      type: object
      required: [cols, rows]
      properties: {cols: {type: integer, minimum: 1, maximum: 65535}, rows: {type: integer, minimum: 1, maximum: 65535}}
    Report:
      type: object
      required: [sandbox, state, first, last, alerts, refused, findings, approvals, ran, programs, changed, connections, calls, notes]
      properties:
        sandbox: {type: string}
        principal: {type: string}
        template: {type: string}
        profile: {type: string}
        tier: {type: string}
        state: {type: string, enum: [running, paused, ended, unknown]}
        cause: {type: string}
        first: {type: string, format: date-time}
        last: {type: string, format: date-time}
        alerts: {$ref: "#/components/schemas/ReportSection"}
        refused: {$ref: "#/components/schemas/ReportSection"}
        findings: {$ref: "#/components/schemas/ReportSection"}
        approvals: {$ref: "#/components/schemas/ReportSection"}
        ran: {$ref: "#/components/schemas/ReportSection"}
        programs: {$ref: "#/components/schemas/ReportSection"}
        changed: {$ref: "#/components/schemas/ReportSection"}
        connections: {$ref: "#/components/schemas/ReportSection"}
        calls: {$ref: "#/components/schemas/ReportSection"}
        notes: {type: array, items: {type: string}, description: "What was only counted, dropped, or not visible."}
    ReportSection:
      type: object
      required: [items, more]
      properties:
        more: {type: integer, description: How many events there was no room for.}
        items:
          type: array
          maxItems: 1000
          items:
            type: object
            required: [kind, subject, count, time, source]
            properties:
              kind: {type: string}
              subject: {type: string}
              detail: {type: string}
              count: {type: integer}
              time: {type: string, format: date-time}
              source: {type: string, enum: [host, guest, kernel]}
    WorkspaceRequest:
      type: object
      required: [repository]
      additionalProperties: false
      properties:
        repository: {type: string, description: "A name in the policy, or with an admin key an absolute path on the server's host."}
        sandbox: {type: string, description: "One that is marked private. Without it, the fields below describe a new one."}
        template: {type: string}
        timeoutSeconds: {type: number, default: 3600}
        metadata: {type: object, additionalProperties: {type: string}}
        envVars: {type: object, additionalProperties: {type: string}}
        allow: {type: array, items: {type: string}, description: Hosts that it may reach.}
        packages: {type: boolean, description: Whether it may reach the package mirrors.}
    Workspace:
      type: object
      required: [id, principal, repository, folder, state, createdAt]
      properties:
        id: {type: string, description: That of its sandbox.}
        principal: {type: string}
        repository: {type: string}
        folder: {type: string, description: Where the sandbox has it.}
        commit: {type: string}
        state: {type: string, enum: [running, paused, ended]}
        createdAt: {type: string, format: date-time}
        leftOut: {type: array, items: {type: string}, description: Untracked credentials and repositories that were not copied.}
        notices: {type: array, items: {type: string}}
        review: {type: string, description: The last that this key was given.}
        applied: {type: array, items: {$ref: "#/components/schemas/Applied"}}
    Review:
      type: object
      required: [id, message, changes, patchSize]
      properties:
        id: {type: string}
        message: {type: string, description: Those of the commits that were made in the sandbox.}
        patchSize: {type: integer}
        stale: {type: boolean, description: "The sandbox has ended, and this is the last review that was made."}
        changes:
          type: array
          items:
            type: object
            required: [path, status, added, deleted]
            properties:
              path: {type: string}
              status: {type: string, enum: [added, modified, deleted]}
              mode: {type: string}
              added: {type: integer}
              deleted: {type: integer}
              binary: {type: boolean}
              lfs: {type: boolean}
              held: {type: string, description: Why it needs approval.}
    ApplyRequest:
      type: object
      required: [review]
      additionalProperties: false
      properties:
        review: {type: string}
        branch: {type: string, description: "An agent's is put under caisson/."}
        message: {type: string}
        worktree: {type: string, description: An absolute path (operator).}
    Applied:
      type: object
      required: [review, branch, commit]
      properties:
        review: {type: string}
        branch: {type: string}
        commit: {type: string}
        worktree: {type: string, description: Only an admin is told.}
    AlertKind:
      type: string
      enum: [syscall, denied_destination, unexpected_write, mount, deadline, mining, secret_output, injection, risky_code,
        new_endpoint, growing_volume, growing_permissions, unexpected_tool, tool_volume, tool_changed]
    Alert:
      type: object
      required: [id, time, kind, action, message, principal, profile]
      properties:
        id: {type: string}
        time: {type: string, format: date-time}
        kind: {$ref: "#/components/schemas/AlertKind"}
        action: {type: string, enum: [record, webhook, pause, kill]}
        message: {type: string, description: Caisson's own words.}
        subject: {type: string, description: "The host, path or tool, in words that a guest may have chosen."}
        sandbox: {type: string}
        principal: {type: string}
        profile: {type: string}
        repeats: {type: integer, description: How many of its kind were only counted in the window before it.}
    Amounts:
      type: object
      properties:
        sent: {type: integer}
        received: {type: integer}
        permissions: {type: integer}
    Baseline:
      type: object
      required: [principal, version, since, learnsUntil, endpoints, usual, current, periodStart, flagged]
      properties:
        principal: {type: string}
        version: {type: integer}
        since: {type: string, format: date-time}
        learnsUntil: {type: string, format: date-time}
        endpoints: {type: object, additionalProperties: {type: string, format: date-time}, description: When each was last used.}
        usual: {$ref: "#/components/schemas/Amounts", description: The most that a period had during learning.}
        current: {$ref: "#/components/schemas/Amounts", description: What the period from periodStart has.}
        periodStart: {type: string, format: date-time}
        flagged: {$ref: "#/components/schemas/Amounts", description: What the period had at its last alert.}
    Attempts:
      type: object
      required: [profile, attempts]
      properties:
        profile: {type: string}
        attempts:
          type: array
          items:
            type: object
            required: [host]
            properties:
              host: {type: string}
              port: {type: integer}
              method: {type: string}
              path: {type: string}
              rule: {type: string}
              denied: {type: boolean}
    Binding:
      type: object
      properties:
        hosts: {type: array, items: {type: string}, description: "If absent, those of the rules that name the secret."}
        place: {type: string, enum: [bearer, header, basic, query, sigv4, oauth, postgres], default: bearer}
        field: {type: string, description: The header or the query parameter.}
        prefix: {type: string}
        user: {type: string, description: "The user name, access key ID or client ID."}
        region: {type: string}
        service: {type: string}
        tokenURL: {type: string}
        scopes: {type: array, items: {type: string}}
        env: {type: string, description: The guest's variable for the handle.}
    SecretRequest:
      allOf:
        - $ref: "#/components/schemas/Binding"
        - {type: object, required: [value], properties: {value: {type: string, writeOnly: true}}}
    Secret:
      type: object
      required: [secretID, name, currentVersion, metadata, createdAt, updatedAt]
      properties:
        secretID: {type: string}
        name: {type: string}
        currentVersion: {type: integer}
        metadata: {type: object, additionalProperties: {type: string}}
        binding: {$ref: "#/components/schemas/Binding"}
        createdAt: {type: string, format: date-time}
        updatedAt: {type: string, format: date-time}
    Approval:
      type: object
      required: [id, sandbox, requester, kind, rule, summary, head, bodySize, createdAt, expiresAt]
      properties:
        id: {type: string}
        sandbox: {type: string}
        requester: {type: string}
        kind: {type: string, enum: [http, postgres, tcp, code, workspace]}
        rule: {type: string}
        summary: {type: string, description: One line. It holds the guest's words.}
        head: {type: string, contentEncoding: base64, description: "The request's line and headers, or the statement."}
        bodySize: {type: integer}
        bodySHA256: {type: string}
        createdAt: {type: string, format: date-time}
        expiresAt: {type: string, format: date-time}
    Answer:
      type: object
      required: [approve]
      properties:
        approve: {type: boolean}
        forSeconds: {type: number, maximum: 86400, description: Also allow the same action in that sandbox for this long.}
        reason: {type: string, description: Told to the sandbox with a no.}
    Cassette:
      type: object
      required: [name, template, recordedAt]
      properties:
        name: {type: string}
        template: {type: string}
        recordedAt: {type: string, format: date-time}
        cut: {type: boolean, description: "In a cluster: its end was lost with the worker that recorded it."}
    Replay:
      type: object
      required: [sandbox, imageChanged, steps, misses, same]
      properties:
        sandbox: {type: string}
        imageChanged: {type: boolean}
        same: {type: boolean}
        steps:
          type: array
          items:
            type: object
            required: [summary, compared]
            properties:
              summary: {type: string}
              compared: {type: boolean}
              difference: {type: string, description: A unified diff.}
        misses:
          type: array
          items:
            type: object
            required: [target, rule, reason]
            properties:
              target: {type: string}
              rule: {type: string}
              reason: {type: string}
    Quota:
      type: object
      additionalProperties: false
      properties:
        sizeBytes: {type: integer}
        files: {type: integer, description: Folders and links count too.}
    Volume:
      type: object
      required: [volumeID, name, quota, readOnly, createdAt]
      additionalProperties: false
      properties:
        volumeID: {type: string}
        name: {type: string}
        quota: {$ref: "#/components/schemas/Quota"}
        used: {$ref: "#/components/schemas/Quota"}
        readOnly: {type: boolean}
        private: {type: boolean, description: The sandboxes that mount it hold private data.}
        createdAt: {type: string, format: date-time}
