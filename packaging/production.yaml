# A policy to start from in production. Check a change with "caisson policy check FILE", and
# score it with "caisson verify --policy FILE". Every key is described in docs/policy.md.
version: 1
default_profile: production

profiles:
  production:
    extends: strict       # a read-only root, no sudo, nothing runs from /tmp
    tier: gvisor          # microvm is the stronger boundary, on a host with KVM
    tiers: [microvm]
    out_of_memory: kill-process
    limits: {cpus: 2, memory: 1GiB, disk: 4GiB, processes: 512, output: 64MiB, lifetime: 1h}
    max: {cpus: 4, memory: 4GiB}
    await_sink: true      # no sandbox is reported gone before the sinks have its record
    precheck: ask         # risky code waits for a person
    egress:
      ask_writes: true    # so does whatever is not plainly a read
      callers_may_allow: []
      limits: {rate: 50MiB, total: 2GiB, connections: 64}
      # packages: true    # read-only access to this host's package mirrors
      allow: []
      # allow:
      #   - host: api.example.com
      #     methods: [GET, POST]
      #     paths: [/v1/*]
      #     secret: example-token   # stored with "caisson secret set"

  # Callers can choose any profile that is not disabled, so none is left weaker than the default.
  standard: {disabled: true}
  strict: {await_sink: true, precheck: ask, egress: {limits: {rate: 50MiB, total: 2GiB, connections: 64}}}
  hostile: {await_sink: true, precheck: ask, egress: {limits: {rate: 50MiB, total: 2GiB, connections: 64}}}

  # Most template builds need root and packages. To allow them, uncomment this and images.build_profile.
  # builds:
  #   extends: standard
  #   await_sink: true
  #   egress: {packages: true, callers_may_allow: []}

images:
  require_digest: true
  # allow: [registry.example.com/agents/*]
  # build_profile: builds

approvals:
  timeout: 5m
  # webhook: https://hooks.example.com/caisson

# alerts:
#   webhook: https://hooks.example.com/caisson

audit:
  retention: 400d
  sinks:
    # The server must be able to write here, or kills and lookups of ended sandboxes fail with 503.
    # A file on this host is only a start: ship it, or add a sink that this host cannot rewrite.
    - file: /var/log/caisson/audit.jsonl
      make_folder: true
    # - syslog: tls://logs.example.com:6514
    # - otlp: https://otel.example.com

mcp:
  unlisted: deny          # only the MCP servers named here may run
  # servers:
  #   github: {}

# To hold the host to one build of each runtime, list the digests that "caisson doctor" prints.
# runtimes:
#   pin: ["sha256:…"]
