openapi: 3.0.3
info:
  title: noderepair webhook provider
  version: 1.1.0
  description: |
    What a service implements so that noderepair can power, launch and delete its machines.
    A power-only service implements `capabilities`, `describe` and `power`.

    Answer within 15 seconds and 4 MiB, and never redirect. Version 1 may gain optional fields,
    so both sides ignore fields that they do not know.
security:
  - token: []
paths:
  /v1/capabilities:
    get:
      operationId: capabilities
      summary: Prove that the token works, changing nothing
      responses:
        "200":
          description: What the service can do.
          content:
            application/json:
              schema:
                type: object
                required: [launch]
                properties:
                  launch:
                    type: boolean
                    description: Whether `launch`, `list` and `delete` are implemented.
                  list:
                    type: boolean
                    description: |
                      Whether a power-only service implements `list`, by which the machine of a
                      Node with the provider ID `k3s://<name>` is found.
        default: {$ref: "#/components/responses/Error"}
  /v1/machine:
    get:
      operationId: describe
      summary: Read one machine
      description: Read from the platform, not from a cache. `off` lets the node's volumes move.
      parameters:
        - $ref: "#/components/parameters/Id"
      responses:
        "200": {$ref: "#/components/responses/Machine"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: delete
      summary: Start to delete a machine
      description: May be repeated. Once the machine is gone, answer `machineNotFound`.
      parameters:
        - $ref: "#/components/parameters/Id"
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}
  /v1/machine/power:
    post:
      operationId: power
      summary: Start a change of power
      description: |
        `off` and `on` may be repeated, and succeed on a machine that is in that state already.
      parameters:
        - $ref: "#/components/parameters/Id"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [action]
              properties:
                action: {$ref: "#/components/schemas/PowerAction"}
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}
  /v1/machines:
    post:
      operationId: launch
      summary: Create a machine and start it
      description: Answer once the machine has an ID and its labels, and `list` would show it.
      parameters:
        - name: Idempotency-Key
          in: header
          required: true
          description: |
            If a machine was made for this key, return it and make no other, even if the body
            differs or the first request is still running. Do not remember a refusal: after
            `soldOut` or `conflict` the same key comes again with another location.
          schema: {type: string}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name, labels, userData, server]
              properties:
                name:
                  type: string
                  description: The machine's name, under which its Node is to register.
                labels: {$ref: "#/components/schemas/Labels"}
                location:
                  type: string
                  description: One of the NodeSet's `template.locations`, if it has any.
                userData:
                  type: string
                  description: For cloud-init, not encoded. It holds a join token, so never log it.
                server:
                  type: object
                  description: The NodeSet's `provider.webhook.server`, unchanged.
                  additionalProperties: {type: string}
      responses:
        "200": {$ref: "#/components/responses/Machine"}
        default: {$ref: "#/components/responses/Error"}
    get:
      operationId: list
      summary: List machines by label
      parameters:
        - name: label
          in: query
          description: |
            `key=value`, repeated. A machine is listed if it carries them all. With none, every
            machine is listed, including those that noderepair did not launch.
          schema:
            type: array
            items: {type: string}
        - name: pageToken
          in: query
          description: The previous page's `nextPageToken`.
          schema: {type: string}
      responses:
        "200":
          description: One page, of at most 100. A machine that exists throughout is on one of them.
          content:
            application/json:
              schema:
                type: object
                required: [machines]
                properties:
                  machines:
                    type: array
                    items: {$ref: "#/components/schemas/Machine"}
                  nextPageToken:
                    type: string
                    description: Absent or empty on the last page.
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  parameters:
    Id:
      name: id
      in: query
      required: true
      schema: {$ref: "#/components/schemas/Id"}
  responses:
    Machine:
      description: The machine.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Machine"}
    Accepted:
      description: The change has begun, or is done. The body repeats the request's ID.
      content:
        application/json:
          schema:
            type: object
            required: [id]
            properties:
              id: {$ref: "#/components/schemas/Id"}
    Error:
      description: A failure.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error:
                type: object
                required: [kind]
                properties:
                  kind: {$ref: "#/components/schemas/ErrorKind"}
                  message:
                    type: string
                    description: Shown in status and Events, up to 300 characters.
  schemas:
    Id:
      type: string
      description: The `spec.providerID` of the machine's Node. Never reuse one for another machine.
      pattern: "^[!-~]{1,253}$"
    Labels:
      type: object
      description: Stored with the machine at its launch, and returned unchanged.
      additionalProperties: {type: string}
    PowerAction:
      type: string
      description: |
        `reboot` asks the operating system to restart, and `reset` restarts without asking.
        `off` cuts the power, and `on` restores it.
      enum: [reboot, reset, "off", "on"]
    Machine:
      type: object
      required: [id, name, state]
      properties:
        id: {$ref: "#/components/schemas/Id"}
        name: {type: string}
        state:
          type: string
          description: |
            `off` means confirmed without power, with no action under way. `broken` means that it
            will never run. When in doubt, say `changing`.
          enum: [running, "off", changing, broken]
        message:
          type: string
          description: Explains `changing` or `broken`.
        location: {type: string}
        createdAt:
          type: string
          format: date-time
          description: When the machine was first created. A restart must not change it.
        addresses:
          type: array
          description: Every IP address that its Node could report, with no prefix length.
          items: {type: string}
        labels: {$ref: "#/components/schemas/Labels"}
        powerLog:
          type: array
          description: |
            The latest power actions that were accepted, newest first. It lets noderepair learn
            whether a restart whose reply was lost arrived. Leave it out unless it is complete and
            survives a restart of the service.
          items:
            type: object
            required: [id, action]
            properties:
              id:
                type: string
                description: Unique for the machine.
              action: {$ref: "#/components/schemas/PowerAction"}
              failure:
                type: string
                description: Why the action failed after it was accepted, if it did.
      example:
        id: vm://rack-a/4711
        name: workers-x7k2p
        state: running
        location: rack-a
        createdAt: "2026-03-01T09:30:00Z"
        addresses: [192.0.2.17]
        labels: {team: platform}
        powerLog:
          - {id: task-9, action: reset}
    ErrorKind:
      type: string
      description: |
        Every kind but `unknown` promises that nothing was changed, and counts only with its status.
        Any other 401 or 429 counts as `unauthorized` or `throttled`, and the rest as `unknown`.

        | Kind | Status | Meaning |
        | --- | --- | --- |
        | `invalidId` | 400 | The ID is not of this service's form. |
        | `unauthorized` | 401 | The token is refused. |
        | `machineNotFound` | 404 | The platform answered, and has no such machine. |
        | `soldOut` | 409 | The location has no machine to give. |
        | `noRoom` | 409 | A launch needs room that deleting another machine would free, as under a quota. |
        | `conflict` | 409 | The state of the machine, or of a launch's location, forbids this for now. |
        | `rejected` | 422 | Waiting will not help, as with an unknown image. |
        | `locked` | 423 | Somebody has locked or protected the machine. |
        | `throttled` | 429 | Too many calls. |
        | `unknown` | 500 | The change may or may not have happened. |
        | `unavailable` | 503 | Not now: the machine is busy, or the platform is down. |
      enum: [invalidId, unauthorized, machineNotFound, soldOut, noRoom, conflict, rejected, locked, throttled, unknown, unavailable]
