# Every route, and what it does for the admin of one team who aims it at another.
# A test in internal/server fails if these are not the patterns that the server has,
# and test_isolation.py sends each row's request as a stranger and then as the owner.
#
# `with` fills the pattern's parameters, and a $name is one of the owner's things in test_isolation.py.
# No answer to a stranger may name one of those, unless the request did and `echo` is not false. `expect` is one of:
#
#   absent    The stranger gets the very answer of a thing that does not exist. The owner gets another.
#   unlisted  The stranger succeeds. The owner's answer names some of its things.
#   token     The stranger's own token does not open the owner's sandbox or volume. The owner's does.
#   operator  Only the operator may: both teams' admins get 403.
#   policy    The stranger gets 403, since the policy shares it with the owner's team alone.
#   own       It reaches only the caller's team, or nothing of any team. The stranger gets `status`.
#
# The owner's requests run from top to bottom, so those that destroy come last.

"/": {expect: own, path: /no-such-route, status: 404}
GET /healthz: {expect: own, status: 200}
GET /readyz: {expect: own, status: 200}
GET /metrics: {expect: own, status: 200}
GET /health: {expect: own, status: 204}
GET /caisson/v1/openapi.yaml: {expect: own, status: 200}
GET /caisson/v1/status: {expect: unlisted}

# Teams, keys and usage
GET /caisson/v1/teams: {expect: unlisted}
POST /caisson/v1/teams: {expect: operator, json: {name: another}}
GET /caisson/v1/teams/{name}: {expect: absent, with: [$team]}
PATCH /caisson/v1/teams/{name}: {expect: operator, with: [$team], json: {quotas: {sandboxes: 0}}}
DELETE /caisson/v1/teams/{name}: {expect: operator, with: [$team], query: {force: "true"}}
GET /caisson/v1/keys: [{expect: unlisted}, {expect: absent, query: {team: $team}}]
POST /caisson/v1/keys: {expect: absent, json: {name: planted, team: $team}}
GET /caisson/v1/usage:
  - {expect: unlisted, query: {principals: "true"}}
  - {expect: unlisted, query: {format: csv}}
  - {expect: absent, query: {team: $team}}

# The console. A terminal is asked of a sandbox that is held, since one that opened would never end.
GET /{$}: {expect: own, path: /, status: 302}
GET /console/: {expect: own, status: 200}
GET /caisson/v1/sign-in: {expect: own, status: 200}
POST /caisson/v1/sign-in: {expect: own, json: {key: $key}, status: 401}
POST /caisson/v1/sign-in/oidc: {expect: own, status: 501}
POST /caisson/v1/sign-in/links: {expect: own, status: 201}
GET /caisson/v1/sessions: {expect: unlisted}
DELETE /caisson/v1/sessions/{id}: {expect: absent, with: [$session]}
GET /caisson/v1/pools: {expect: own, status: 200}
GET /caisson/v1/sandboxes: [{expect: unlisted}, {expect: unlisted, query: {state: ended}}, {expect: unlisted, query: {search: zebra}}]
GET /caisson/v1/sandboxes/{id}/timeline: {expect: absent, with: [$sandbox]}
GET /caisson/v1/sandboxes/{id}/output: {expect: absent, with: [$sandbox]}
POST /caisson/v1/sandboxes/{id}/terminals: {expect: absent, with: [$held], json: {cols: 80, rows: 24}}
POST /caisson/v1/sandboxes/{id}/terminals/{pid}: {expect: absent, with: [$held, "9"], json: {data: YQ==}}

# Sandboxes
POST /sandboxes: &create
  - {expect: absent, json: {templateID: $snapshot}}
  - {expect: absent, json: {templateID: $team/$template}}
  - {expect: absent, json: {templateID: base, volumeMounts: [{name: $volume_name, path: /mnt/v}]}}
  - {expect: absent, json: {templateID: base, metadata: {caisson.replay: $cassette}}}
  - expect: absent
    json: {templateID: base, network: {allowOut: [a.test], rules: {a.test: [{transform: {headers: {X-Key: "${e2b.secrets.$secret_name}"}}}]}}}
POST /v2/sandboxes: *create
GET /sandboxes: {expect: unlisted}
GET /v2/sandboxes: {expect: unlisted}
GET /sandboxes/metrics: {expect: unlisted, query: {sandbox_ids: $sandbox}, echo: false}
GET /sandboxes/{id}: &sandbox {expect: absent, with: [$sandbox]}
GET /sandboxes/{id}/metrics: *sandbox
GET /sandboxes/{id}/logs: *sandbox
GET /v2/sandboxes/{id}/logs: *sandbox
GET /caisson/v1/sandboxes/{id}: *sandbox
GET /caisson/v1/sandboxes/{id}/usage: *sandbox
GET /caisson/v1/sandboxes/{id}/report: *sandbox
GET /caisson/v1/sandboxes/{id}/attempts: *sandbox
GET /caisson/v1/sandboxes/{id}/audit: [*sandbox, {expect: absent, with: [$sandbox], query: {team: $team}}]
POST /sandboxes/{id}/refreshes: *sandbox
POST /sandboxes/{id}/timeout: &longer {expect: absent, with: [$sandbox], json: {timeout: 900}}
POST /sandboxes/{id}/connect: *longer
POST /v2/sandboxes/{id}/connect: *longer
POST /sandboxes/{id}/resume: *longer
PUT /sandboxes/{id}/paused-retention: {expect: absent, with: [$sandbox], json: {pausedRetentionSeconds: 900}}
PUT /sandboxes/{id}/network: {expect: absent, with: [$spare], json: {}}
POST /sandboxes/{id}/fork: &spare {expect: absent, with: [$spare]}
POST /sandboxes/{id}/snapshots: *spare
GET /snapshots: [{expect: unlisted}, {expect: unlisted, query: {sandboxID: $spare}}]
/sandboxes/{id}/{operation...}: {expect: own, with: [$sandbox, other], status: 501}
POST /caisson/v1/guard: {expect: absent, json: {text: a, sandbox: $sandbox}}

# Inside a sandbox
GET /files: &inside {expect: token}
POST /files: *inside
POST /execute: *inside
GET /contexts: *inside
POST /contexts: {expect: token, json: {language: none}}
POST /contexts/{id}/restart: &context {expect: token, with: [none]}
DELETE /contexts/{id}: *context
POST /process.Process/Start: *inside
POST /process.Process/Connect: *inside
POST /process.Process/StreamInput: *inside
POST /process.Process/List: *inside
POST /process.Process/SendInput: *inside
POST /process.Process/CloseStdin: *inside
POST /process.Process/SendSignal: *inside
POST /process.Process/Update: *inside
POST /filesystem.Filesystem/Stat: *inside
POST /filesystem.Filesystem/MakeDir: *inside
POST /filesystem.Filesystem/Move: *inside
POST /filesystem.Filesystem/Remove: *inside
POST /filesystem.Filesystem/ListDir: *inside
POST /filesystem.Filesystem/WatchDir: *inside
POST /filesystem.Filesystem/CreateWatcher: *inside
POST /filesystem.Filesystem/GetWatcherEvents: *inside
POST /filesystem.Filesystem/RemoveWatcher: *inside

# Templates and images
GET /templates: {expect: unlisted}
GET /v2/templates: {expect: unlisted}
GET /templates/{id}: &template [{expect: absent, with: [$template_id]}, {expect: absent, with: [$team%2F$template]}]
GET /v2/templates/{id}: *template
GET /templates/{id}/{part}:
  - {expect: absent, with: [$template_id, builds]}
  - {expect: absent, with: [$template_id, tags]}
  - {expect: absent, with: [aliases, $team%2F$template]}
GET /templates/{id}/files/{hash}: {expect: absent, with: [$template_id, abc]}
PUT /template-uploads/{token}: {expect: own, with: [guessed], status: 403}
GET /templates/{id}/builds/{build}/status: &build {expect: absent, with: [$template_id, $build]}
GET /templates/{id}/builds/{build}/logs: *build
POST /v2/templates/{id}/builds/{build}: *build
POST /caisson/v1/templates/{id}/builds/{build}/cancel: *build
POST /v3/templates: {expect: absent, json: {name: $team/$template}}
POST /templates: &older {expect: own, status: 501}
POST /v2/templates: *older
POST /templates/{id}: {expect: own, with: [$template_id], status: 501}
PATCH /templates/{id}: &publish {expect: absent, with: [$template_id], json: {public: false}}
PATCH /v2/templates/{id}: *publish
POST /templates/tags: {expect: absent, json: {target: $team/$template, tags: [second]}}
DELETE /templates/tags: {expect: absent, json: {name: $team/$template, tags: [second]}}
POST /caisson/v1/images/prefetch: {expect: own, json: {reference: $image}, status: 200}
POST /caisson/v1/images: {expect: operator, json: {}}
PUT /caisson/v1/images/layers/{digest}: {expect: operator, with: [abc]}

# Volumes
GET /volumes: {expect: unlisted}
GET /caisson/v1/volumes: {expect: unlisted}
POST /volumes: {expect: own, json: {name: $volume_name}, status: 201}
POST /caisson/v1/volumes: {expect: own, json: {name: another}, status: 201}
GET /volumes/{id}: &volume {expect: absent, with: [$volume]}
GET /caisson/v1/volumes/{id}: *volume
PATCH /caisson/v1/volumes/{id}: {expect: absent, with: [$volume], json: {quota: {files: 500}}}
GET /volumecontent/{id}/file: &content {expect: token, with: [$volume], query: {path: /file}}
PUT /volumecontent/{id}/file: *content
GET /volumecontent/{id}/dir: *content
POST /volumecontent/{id}/dir: *content
GET /volumecontent/{id}/path: *content
PATCH /volumecontent/{id}/path: *content
DELETE /volumecontent/{id}/path: *content

# Secrets and cassettes
GET /secrets: {expect: unlisted}
GET /secrets/{id}: [{expect: absent, with: [$secret]}, {expect: absent, with: [$secret_name]}]
POST /secrets/{id}: {expect: absent, with: [$secret], json: {value: another-value}}
POST /secrets: {expect: own, json: {name: $secret_name, value: another-value}, status: 201}
PUT /caisson/v1/secrets/{name}:
  - {expect: own, with: [$secret_name], json: {value: another-value}, status: 200}
  - {expect: operator, with: [minted], json: {value: another-value, place: oauth, user: a, tokenURL: "https://web.test/token"}}
GET /caisson/v1/cassettes: {expect: unlisted}
POST /caisson/v1/cassettes/{name}/replay: &cassette {expect: absent, with: [$cassette]}

# Approvals, alerts and the audit log
GET /caisson/v1/approvals: {expect: unlisted}
GET /caisson/v1/approvals/{id}: &approval {expect: absent, with: [$approval]}
GET /caisson/v1/approvals/{id}/body: *approval
POST /caisson/v1/approvals/{id}: {expect: absent, with: [$approval], json: {approve: true}}
GET /caisson/v1/alerts: [{expect: unlisted}, {expect: unlisted, query: {sandbox: $held}, echo: false}]
GET /caisson/v1/alerts/baselines: {expect: unlisted}
DELETE /caisson/v1/alerts/baselines/{name}: {expect: absent, with: [$principal]}
DELETE /caisson/v1/alerts/holds/{id}: {expect: absent, with: [$held]}
GET /caisson/v1/audit/events:
  - {expect: unlisted}
  - {expect: unlisted, query: {sandbox: $sandbox}, echo: false}
  - {expect: absent, query: {team: $team}}
GET /caisson/v1/audit/checkpoint: {expect: own, status: 200}
GET /caisson/v1/audit/sinks: {expect: operator}
POST /caisson/v1/audit/verify: {expect: operator}

# The deployment
GET /caisson/v1/bom: {expect: operator}
POST /caisson/v1/policy/reload: {expect: operator}
GET /caisson/v1/drain: {expect: operator}
PUT /caisson/v1/drain: {expect: operator}
DELETE /caisson/v1/drain: {expect: operator}
GET /caisson/v1/cluster/workers: {expect: operator}
GET /caisson/v1/cluster/webhook-key: {expect: operator}
GET /caisson/v1/verify: {expect: operator}
POST /caisson/v1/verify: {expect: operator}

# Workspaces and MCP
GET /caisson/v1/workspaces: {expect: unlisted}
GET /caisson/v1/workspaces/repositories: {expect: unlisted}
POST /caisson/v1/workspaces:
  - {expect: policy, json: {repository: $repository, sandbox: $sandbox}}
  - {expect: operator, json: {repository: $repository_path}}
GET /caisson/v1/workspaces/{id}: &workspace {expect: absent, with: [$workspace]}
POST /caisson/v1/workspaces/{id}/reviews: *workspace
GET /caisson/v1/workspaces/{id}/reviews/{review}/patch: {expect: absent, with: [$workspace, $review]}
POST /caisson/v1/workspaces/{id}/apply: {expect: absent, with: [$workspace], json: {review: $review}}
POST /caisson/v1/mcp/inspections:
  - {expect: operator, line: {only: [none]}}
  - {expect: operator, line: {allowPrivate: [web.test]}}
POST /caisson/v1/mcp/sessions: {expect: policy, line: {only: [none]}, headers: {Upgrade: caisson-mcp/1}}

# What destroys
POST /sandboxes/{id}/pause: *spare
DELETE /sandboxes/{id}: *spare
DELETE /caisson/v1/workspaces/{id}: *workspace
DELETE /templates/{id}: [{expect: absent, with: [$snapshot]}, {expect: absent, with: [$team%2F$template]}]
DELETE /volumes/{id}: *volume
DELETE /secrets/{id}: {expect: absent, with: [$secret]}
DELETE /caisson/v1/cassettes/{name}: *cassette
DELETE /caisson/v1/keys/{id}: {expect: absent, with: [$key]}
