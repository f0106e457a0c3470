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
        "503": {description: A template is being built or a pool filled for the first time.}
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
  /caisson/v1/sandboxes/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      summary: A sandbox's profile and limits, and for a day after its end the cause
      responses:
        "200":
          description: The sandbox.
          content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}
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
      summary: List keys (admin)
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
        "204": {description: It no longer works.}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    apiKey: {type: apiKey, in: header, name: X-API-Key}
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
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
    Role: {type: string, enum: [agent, approver, admin], default: agent}
    Principal:
      type: object
      required: [team, name, role]
      properties:
        team: {type: string}
        name: {type: string}
        role: {$ref: "#/components/schemas/Role"}
    Key:
      allOf:
        - $ref: "#/components/schemas/Principal"
        - type: object
          required: [id, createdAt]
          properties:
            id: {type: string}
            createdAt: {type: string, format: date-time}
            secret: {type: string}
    Status:
      type: object
      required: [version, caller, node]
      properties:
        version: {type: string}
        caller: {$ref: "#/components/schemas/Principal"}
        node:
          type: object
          required: [running, capacity, queued, pooled, ready, warm, poolHits, poolMisses]
          properties:
            running: {type: integer}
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
        state: {type: string, enum: [running, ended]}
        startedAt: {type: string, format: date-time}
        endAt: {type: string, format: date-time, description: "The deadline, or when it ended."}
        cause:
          type: string
          description: Why it ended. The last three are failures of Caisson, not of the code.
          enum: [killed, time, memory, processes, guest_fault, policy, shutdown, crashed, lost]
        limit: {type: string, enum: [time, memory, processes]}
        reason: {type: string, description: The cause in words.}
    Usage:
      type: object
      required: [memoryBytes, cpuNanoseconds]
      properties:
        memoryBytes: {type: integer, description: "All that the cgroup is charged for, its page cache included."}
        cpuNanoseconds: {type: integer}
