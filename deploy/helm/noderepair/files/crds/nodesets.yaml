apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodesets.noderepair.dev
spec:
  group: noderepair.dev
  names:
    categories:
    - noderepair-all
    kind: NodeSet
    plural: nodesets
    shortNames:
    - nset
    singular: nodeset
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.desiredNodes
      name: Desired
      type: integer
    - jsonPath: .status.readyNodes
      name: Ready
      type: integer
    - jsonPath: .status.unhealthyNodes
      name: Unhealthy
      type: integer
    - jsonPath: .status.repairingNodes
      name: Repairing
      type: integer
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.paused
      name: Paused
      priority: 1
      type: boolean
    - jsonPath: .status.maintenance.progress
      name: Maintenance
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A NodeSet selects nodes, says when one is unhealthy, and says how to repair it.
        properties:
          spec:
            description: The nodes to look after, and how.
            properties:
              cleanup:
                default:
                  ceph: Keep
                  cephClusterNodes: Remove
                  localVolumes: Keep
                description: What happens to data on a machine that is retired.
                properties:
                  ceph:
                    default: Keep
                    description: "Keep: a machine with Ceph OSDs is powered off but not deleted. Purge: its OSDs are removed once Ceph calls that safe, and then the machine is deleted."
                    enum:
                    - Keep
                    - Purge
                    type: string
                  cephClusterNodes:
                    default: Remove
                    description: "Remove: a purge takes the node out of the CephCluster's `spec.storage.nodes`. Keep: the list is left alone, for those who keep it in Git."
                    enum:
                    - Remove
                    - Keep
                    type: string
                  keepFailedFor:
                    description: >-
                      How long a machine that was retired for ill health stays powered off before it
                      is deleted.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                      rule: >-
                        self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                        <= duration('87600h')
                  localVolumes:
                    default: Keep
                    description: "Keep: a machine with a bound local volume is powered off but not deleted. Discard: the machine is deleted, and so are the claims bound to its disks."
                    enum:
                    - Keep
                    - Discard
                    type: string
                  longhorn:
                    description: "Keep: a machine with a Longhorn volume's last replica is powered off but not deleted. Evacuate: the same, but a live node's replicas are first moved away."
                    enum:
                    - Keep
                    - Evacuate
                    type: string
                type: object
              health:
                default:
                  conditions:
                  - for: 5m
                    statuses:
                    - "False"
                    - Unknown
                    type: Ready
                  newNodeGrace: 10m
                  openRepairs: true
                  stableFor: 1m
                description: When a node counts as unhealthy, and as recovered.
                properties:
                  conditions:
                    default:
                    - for: 5m
                      statuses:
                      - "False"
                      - Unknown
                      type: Ready
                    description: >-
                      Node conditions that make a node unhealthy. By default, Ready is False or
                      Unknown for 5m.
                    items:
                      properties:
                        for:
                          default: 5m
                          description: How long the condition must stay unhealthy, timed from when the operator saw it.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                            rule: >-
                              self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                              <= duration('87600h')
                        reasons:
                          description: Matches only while the condition gives one of these reasons. By default, any.
                          items:
                            maxLength: 256
                            minLength: 1
                            type: string
                          maxItems: 32
                          type: array
                        statuses:
                          description: >-
                            The statuses that are unhealthy. Quote "True" and "False", or YAML reads them
                            as booleans.
                          items:
                            enum:
                            - "True"
                            - "False"
                            - Unknown
                            type: string
                          maxItems: 3
                          minItems: 1
                          type: array
                        steps:
                          description: The steps for this condition, in place of `repair.steps`.
                          items:
                            enum:
                            - Drain
                            - Reboot
                            - PowerCycle
                            - Replace
                            - Remove
                            type: string
                          maxItems: 5
                          minItems: 1
                          type: array
                          x-kubernetes-validations:
                          - message: steps must not repeat a step
                            rule: self.all(step, self.exists_one(other, other == step))
                          - message: "steps must end at Replace or Remove: no node is left for a later step"
                            rule: self.all(step, !(step in ['Replace', 'Remove']) || step == self[size(self) - 1])
                        type:
                          description: The Node condition's type, such as Ready, DiskPressure or KernelDeadlock.
                          maxLength: 316
                          minLength: 1
                          type: string
                      required:
                      - statuses
                      - type
                      type: object
                      x-kubernetes-validations:
                      - message: "statuses must not hold True for Ready: that would repair every healthy node"
                        rule: self.type != 'Ready' || !('True' in self.statuses)
                      - message: "type must be spelt as the Node has it: Ready, MemoryPressure, DiskPressure, PIDPressure or NetworkUnavailable"
                        rule: >-
                          self.type.matches('^(Ready|(Memory|Disk|PID)Pressure|NetworkUnavailable)$') ||
                          !self.type.matches('(?i)^ *(not ?)?(ready|(memory|disk|pid) ?pressure|network
                          ?unavailable) *$')
                    maxItems: 32
                    minItems: 1
                    type: array
                  endpoints:
                    description: >-
                      HTTP(S) probes of each member, for a server that hangs while its node stays
                      Ready.
                    items:
                      properties:
                        codes:
                          default:
                          - 200
                          description: The status codes that pass. A redirect is never followed.
                          items:
                            format: int32
                            maximum: 599.0
                            minimum: 200.0
                            type: integer
                          maxItems: 16
                          minItems: 1
                          type: array
                        for:
                          default: 5m
                          description: How long the endpoint must keep failing, timed from when the operator saw it.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                            rule: >-
                              self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                              <= duration('87600h')
                        interval:
                          default: 10s
                          description: How often each member is probed, from 1s to 10m.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                            rule: >-
                              self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                              <= duration('87600h')
                        name:
                          description: What repairs and Events call this endpoint.
                          maxLength: 63
                          minLength: 1
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        paths:
                          default:
                          - /healthz
                          description: The paths to GET, each with its query if any. All must pass.
                          items:
                            maxLength: 256
                            pattern: ^/[!-~]*$
                            type: string
                          maxItems: 8
                          minItems: 1
                          type: array
                        port:
                          description: The port on the node's own address.
                          format: int32
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        scheme:
                          default: HTTPS
                          description: HTTPS or HTTP.
                          enum:
                          - HTTP
                          - HTTPS
                          type: string
                        steps:
                          description: The steps for this endpoint, in place of `repair.steps`.
                          items:
                            enum:
                            - Drain
                            - Reboot
                            - PowerCycle
                            - Replace
                            - Remove
                            type: string
                          maxItems: 5
                          minItems: 1
                          type: array
                          x-kubernetes-validations:
                          - message: steps must not repeat a step
                            rule: self.all(step, self.exists_one(other, other == step))
                          - message: "steps must end at Replace or Remove: no node is left for a later step"
                            rule: self.all(step, !(step in ['Replace', 'Remove']) || step == self[size(self) - 1])
                        timeout:
                          default: 5s
                          description: How long one probe may take, all paths together, from 1s to 1m.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                            rule: >-
                              self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                              <= duration('87600h')
                        tls:
                          description: >-
                            How the server is verified. By default, against the cluster's CA and the node's
                            address.
                          properties:
                            insecureSkipVerify:
                              description: Accept any certificate.
                              type: boolean
                            secretRef:
                              description: >-
                                A Secret in the operator's namespace, whose `probe-ca.crt` is trusted in place
                                of the cluster's CA. It may also hold `probe-token` and `probe-server-name`.
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  minLength: 1
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            sendToken:
                              description: Send the Secret's `probe-token` as a bearer token.
                              type: boolean
                            serverName:
                              description: >-
                                The DNS name that the certificate must hold, in place of the node's address.
                                Never looked up.
                              maxLength: 253
                              pattern: ^([a-z0-9][-a-z0-9]*[.])*[a-z][-a-z0-9]*$
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: "insecureSkipVerify excludes secretRef: a token is sent only over verified TLS"
                            rule: "!(has(self.insecureSkipVerify) && self.insecureSkipVerify && has(self.secretRef))"
                          - message: sendToken needs secretRef, a Secret with the keys probe-token and probe-ca.crt
                            rule: "!(has(self.sendToken) && self.sendToken) || has(self.secretRef)"
                          - message: "sendToken excludes serverName: put the name in the Secret, as probe-server-name"
                            rule: "!(has(self.sendToken) && self.sendToken && has(self.serverName))"
                      required:
                      - name
                      - port
                      type: object
                      x-kubernetes-validations:
                      - message: "tls needs scheme HTTPS: a token is never sent over plain HTTP"
                        rule: self.scheme == 'HTTPS' || !has(self.tls)
                      - message: interval must be from 1s to 10m
                        rule: >-
                          duration(self.interval) >= duration('1s') && duration(self.interval) <=
                          duration('10m')
                      - message: timeout must be from 1s to 1m
                        rule: >-
                          duration(self.timeout) >= duration('1s') && duration(self.timeout) <=
                          duration('1m')
                    maxItems: 8
                    type: array
                    x-kubernetes-validations:
                    - message: endpoints must not repeat a name
                      rule: self.all(one, self.exists_one(other, other.name == one.name))
                  flapping:
                    description: Also repair a node that keeps failing and recovering. Off unless given.
                    properties:
                      failures:
                        description: How many times a node must turn unhealthy.
                        format: int32
                        maximum: 100.0
                        minimum: 2.0
                        type: integer
                      within:
                        description: The window in which those failures must fall.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                          rule: >-
                            self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                            <= duration('87600h')
                    required:
                    - failures
                    - within
                    type: object
                  newNodeGrace:
                    default: 10m
                    description: A Node younger than this is not judged.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                      rule: >-
                        self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                        <= duration('87600h')
                  openRepairs:
                    default: true
                    description: >-
                      Set it to false where another checker, such as medik8s Node Health Check, opens
                      the repairs. The conditions then only feed the breaker, and say when a node is
                      healthy again.
                    type: boolean
                  poweredOffFor:
                    description: >-
                      A silent node whose machine the provider shows off or gone waits only this long
                      for its pods to be released, and for a Reboot to power it on. Replace and Remove
                      still wait for the condition's `for`. Off unless given.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                      rule: >-
                        self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                        <= duration('87600h')
                  stableFor:
                    default: 1m
                    description: A node that is healthy for this long counts as recovered, or as joined.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                      rule: >-
                        self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                        <= duration('87600h')
                type: object
              hooks:
                description: Jobs that each step of a repair runs, one after another.
                items:
                  properties:
                    at:
                      description: "BeforeDrain: before the first eviction. BeforePower: before a reboot or a fence. BeforeReturn: once the node is healthy, before it is uncordoned."
                      enum:
                      - BeforeDrain
                      - BeforePower
                      - BeforeReturn
                      type: string
                    cronJob:
                      description: >-
                        A suspended CronJob in the operator's namespace, from whose template the Job is
                        made.
                      maxLength: 52
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    name:
                      description: What repairs call this hook. Its Jobs' names begin with it.
                      maxLength: 50
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    onFailure:
                      default: Wait
                      description: "Wait: the repair is Stalled, and deleting the Job runs it again. Continue: the failure is noted."
                      enum:
                      - Wait
                      - Continue
                      type: string
                    timeout:
                      default: 10m
                      description: >-
                        How long the Job may take before it counts as failed. An unreachable node is
                        then fenced or reset, whatever `onFailure` says.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                        rule: >-
                          self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                          <= duration('87600h')
                  required:
                  - at
                  - cronJob
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: timeout must be at least 1s
                    rule: duration(self.timeout) >= duration('1s')
                maxItems: 16
                type: array
                x-kubernetes-validations:
                - message: hooks must not repeat a name
                  rule: self.all(one, self.exists_one(other, other.name == one.name))
              leakedMachines:
                default: Report
                description: "What happens to machines that carry the labels of this cluster and set, but belong to no Node, launch or repair. Report: they are listed in status. Delete: they are also deleted, once they have been so for `joinTimeout`, unless they hold a local volume or a Ceph OSD."
                enum:
                - Report
                - Delete
                type: string
              limits:
                default:
                  cooldown: 5m
                  maxConcurrent:
                    live: 1
                    unreachable: 1
                  maxFailedLaunches: 3
                  maxReplacementsPerHour: 5
                  maxUnhealthy: 33%
                  minReady: 0
                description: How much may happen at once, and when to stop.
                properties:
                  cooldown:
                    default: 5m
                    description: How long to hold back after the breaker closes or the API server returns.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                      rule: >-
                        self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                        <= duration('87600h')
                  maxConcurrent:
                    default:
                      live: 1
                      unreachable: 1
                    description: How many repairs may run at once.
                    properties:
                      live:
                        default: 1
                        description: >-
                          Repairs of nodes whose kubelet reports. A count or a percentage, rounded up,
                          and at least 1.
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a count such as 2, or a percentage from 0% to 100%
                          rule: "type(self) == int ? (self >= 0 && self <= 1000000) : self.matches('^(100|[0-9]?[0-9])%$')"
                      unreachable:
                        default: 1
                        description: >-
                          Repairs of nodes that are silent or gone. A count or a percentage, rounded up,
                          and at least 1.
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a count such as 2, or a percentage from 0% to 100%
                          rule: "type(self) == int ? (self >= 0 && self <= 1000000) : self.matches('^(100|[0-9]?[0-9])%$')"
                    type: object
                  maxFailedLaunches:
                    default: 3
                    description: >-
                      After this many failed launches in a row, launching stops until the spec or the
                      set's `noderepair.dev/reset-launches` annotation changes.
                    format: int32
                    maximum: 20.0
                    minimum: 1.0
                    type: integer
                  maxReplacementsPerHour:
                    default: 5
                    description: >-
                      How many Replace steps may start in any hour. Manual repairs count, but are not
                      held back.
                    format: int32
                    maximum: 10000.0
                    minimum: 1.0
                    type: integer
                  maxUnhealthy:
                    default: 33%
                    description: "The breaker: with more unhealthy nodes than this, no repair opens, starts, escalates or commits. A count or a percentage of the set, rounded up, and at least 1."
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count such as 2, or a percentage from 0% to 100%
                      rule: "type(self) == int ? (self >= 0 && self <= 1000000) : self.matches('^(100|[0-9]?[0-9])%$')"
                  minReady:
                    default: 0
                    description: >-
                      How many Ready nodes must remain. No Ready node is disrupted, and no node is
                      removed without a replacement, if fewer would. A count or a percentage of the set,
                      rounded up.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count such as 2, or a percentage from 0% to 100%
                      rule: "type(self) == int ? (self >= 0 && self <= 1000000) : self.matches('^(100|[0-9]?[0-9])%$')"
                type: object
              maintenance:
                description: Planned work on healthy nodes. Its repairs have the trigger Maintenance.
                properties:
                  conditions:
                    description: Node conditions that ask for planned work. They do not make a node unhealthy.
                    items:
                      properties:
                        statuses:
                          description: >-
                            The statuses that ask for the work. Quote "True" and "False", or YAML reads
                            them as booleans.
                          items:
                            enum:
                            - "True"
                            - "False"
                            - Unknown
                            type: string
                          maxItems: 3
                          minItems: 1
                          type: array
                        steps:
                          default:
                          - Reboot
                          description: >-
                            The work. A later step follows only if the node does not come back from an
                            earlier one.
                          items:
                            enum:
                            - Drain
                            - Reboot
                            - PowerCycle
                            - Replace
                            - Remove
                            type: string
                          maxItems: 5
                          minItems: 1
                          type: array
                          x-kubernetes-validations:
                          - message: steps must not repeat a step
                            rule: self.all(step, self.exists_one(other, other == step))
                          - message: "steps must end at Replace or Remove: no node is left for a later step"
                            rule: self.all(step, !(step in ['Replace', 'Remove']) || step == self[size(self) - 1])
                        type:
                          description: >-
                            The Node condition's type, such as RebootRequired. On AWS, the types
                            ScheduledReboot, ScheduledHostMaintenance and ScheduledRetirement stand for EC2's scheduled
                            events.
                          maxLength: 316
                          minLength: 1
                          type: string
                      required:
                      - statuses
                      - type
                      type: object
                      x-kubernetes-validations:
                      - message: "Ready belongs in health.conditions: planned work is for healthy nodes"
                        rule: "!self.type.matches('(?i)^ *(not ?)?ready *$')"
                      - message: "Drain must be the only step: a healthy node stays drained until the work is ended"
                        rule: "!('Drain' in self.steps) || size(self.steps) == 1"
                    maxItems: 16
                    type: array
                  reboot:
                    description: Any text. Each new value, the first included, reboots every member once.
                    maxLength: 253
                    type: string
                  windows:
                    description: When Maintenance and Rollout repairs may begin. With none, they may at any time.
                    items:
                      properties:
                        days:
                          description: >-
                            The days on which the window opens; every day if left out. It may close on a
                            later one.
                          items:
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          maxItems: 7
                          minItems: 1
                          type: array
                        duration:
                          description: How long it stays open, whatever daylight saving does meanwhile.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                            rule: >-
                              self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                              <= duration('87600h')
                        start:
                          description: When it opens, on a 24-hour clock, such as "22:00".
                          pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        timeZone:
                          default: UTC
                          description: An IANA time zone, such as Europe/Berlin.
                          maxLength: 64
                          minLength: 1
                          type: string
                      required:
                      - duration
                      - start
                      type: object
                      x-kubernetes-validations:
                      - message: duration must be from 1s to 168h
                        rule: >-
                          duration(self.duration) >= duration('1s') && duration(self.duration) <=
                          duration('168h')
                    maxItems: 32
                    type: array
                type: object
              mode:
                default: Observe
                description: "Observe: only dry-run repairs are opened, to show what would happen. Active: nodes are repaired, launched and removed."
                enum:
                - Observe
                - Active
                type: string
              notifications:
                description: >-
                  Where to post a message when a repair starts, needs a person or ends, and when
                  the breaker opens.
                items:
                  properties:
                    secretRef:
                      description: >-
                        A Secret in the operator's namespace, whose key `url` is a webhook such as
                        Slack's.
                      properties:
                        name:
                          description: The Secret's name.
                          maxLength: 253
                          minLength: 1
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - secretRef
                  type: object
                maxItems: 8
                type: array
              paused:
                default: false
                description: Opens no repair, and stops running ones before their next side effect.
                type: boolean
              provider:
                description: "Where the machines run. Without one, a Reboot needs `repair.softReboot: Pod`, and a person switches the machine off for a PowerCycle or a Remove."
                properties:
                  aws:
                    description: >-
                      AWS Auto Scaling groups, for Nodes whose providerID is `aws:///<zone>/<instance
                      ID>`.
                    properties:
                      region:
                        description: The instances' region, such as `eu-central-1`.
                        maxLength: 32
                        pattern: ^[a-z]+(-[a-z]+)+-[0-9]+$
                        type: string
                      secretRef:
                        description: "A Secret in the operator's namespace, with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or `endpoint`, or all three. Without access keys, the operator uses its pod's own identity: IRSA, Pod Identity or the instance profile."
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - region
                    type: object
                  clusterApi:
                    description: Cluster API, for Nodes whose providerID is that of a Machine.
                    properties:
                      clusterName:
                        description: >-
                          The name of the Machines' Cluster. Needed only if two clusters' Machines may
                          have the same providerID.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      namespace:
                        description: The Machines' namespace. Without it, every namespace is searched.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      secretRef:
                        description: >-
                          A Secret in the operator's namespace, whose key `kubeconfig` leads to the
                          management cluster. Without it, the Machines are in the operator's own cluster.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                  fenceAgent:
                    description: >-
                      ClusterLabs' fence agents, as for IPMI. Power only; machines are found by their
                      Node's name.
                    properties:
                      secretRef:
                        description: >-
                          A Secret in the operator's namespace, whose key `agents.yaml` gives each node's
                          agent and its options.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - secretRef
                    type: object
                  hetzner:
                    description: Hetzner Cloud, for Nodes whose providerID is `hcloud://<server ID>`.
                    properties:
                      secretRef:
                        description: >-
                          A Secret in the operator's namespace, with the keys `token` (a Read & Write API
                          token) and, optionally, `endpoint`.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      server:
                        description: >-
                          The servers to launch. Without it, servers are rebooted, fenced and removed,
                          but never replaced.
                        properties:
                          firewalls:
                            description: Firewalls to apply, each by name or ID.
                            items:
                              maxLength: 255
                              minLength: 1
                              minimum: 1.0
                              x-kubernetes-int-or-string: true
                            maxItems: 8
                            type: array
                          image:
                            description: The image, by name (such as `ubuntu-24.04`) or ID. A snapshot has only an ID.
                            maxLength: 255
                            minLength: 1
                            minimum: 1.0
                            x-kubernetes-int-or-string: true
                          labels:
                            additionalProperties:
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                              type: string
                            description: Labels for the server at Hetzner. For labels on the Node, use `template.labels`.
                            maxProperties: 32
                            type: object
                            x-kubernetes-validations:
                            - message: labels must have keys such as team or example.com/team
                              rule: >-
                                self.all(key,
                                key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                            - message: labels must not use the reserved prefixes noderepair.dev/ and hetzner.cloud/
                              rule: >-
                                self.all(key, !key.startsWith('noderepair.dev/') &&
                                !key.startsWith('hetzner.cloud/'))
                          networks:
                            description: Private networks to attach, each by name or ID.
                            items:
                              maxLength: 255
                              minLength: 1
                              minimum: 1.0
                              x-kubernetes-int-or-string: true
                            maxItems: 8
                            type: array
                          placementGroup:
                            description: >-
                              The placement group to join, by name or ID. If it is full, a server that is
                              being replaced leaves it to make room for its successor.
                            maxLength: 255
                            minLength: 1
                            minimum: 1.0
                            x-kubernetes-int-or-string: true
                          publicIPv4:
                            description: "Whether the server gets a public IPv4 address. Default: true."
                            type: boolean
                          publicIPv6:
                            description: "Whether the server gets a public IPv6 network. Default: true."
                            type: boolean
                          sshKeys:
                            description: >-
                              SSH keys for root, each by name or ID. With none, Hetzner sets a root password,
                              which the operator discards.
                            items:
                              maxLength: 255
                              minLength: 1
                              minimum: 1.0
                              x-kubernetes-int-or-string: true
                            maxItems: 64
                            type: array
                          type:
                            description: The server type, by name (such as `cx33`) or ID.
                            maxLength: 255
                            minLength: 1
                            minimum: 1.0
                            x-kubernetes-int-or-string: true
                        required:
                        - image
                        - type
                        type: object
                        x-kubernetes-validations:
                        - message: networks must not be empty when publicIPv4 and publicIPv6 are both false
                          rule: "!has(self.publicIPv4) || self.publicIPv4 || !has(self.publicIPv6) || self.publicIPv6 || (has(self.networks) && size(self.networks) > 0)"
                    required:
                    - secretRef
                    type: object
                  openstack:
                    description: >-
                      OpenStack's Nova, Magnum or Heat, for Nodes whose providerID is
                      `openstack:///<server UUID>`.
                    properties:
                      cloud:
                        description: The entry of `clouds.yaml` to use. Needed only if it has several.
                        maxLength: 255
                        minLength: 1
                        type: string
                      forceDeleteAfter:
                        description: "Deletes a server that is being retired and has not stopped after this long. Nova forgets a server whose host is out of reach without stopping it, so its pods may then run twice. Default: wait for ever."
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                          rule: >-
                            self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                            <= duration('87600h')
                      heat:
                        description: The Heat stack that owns the servers, and replaces them.
                        properties:
                          stack:
                            description: The root stack, by name or ID.
                            maxLength: 255
                            pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                            type: string
                        required:
                        - stack
                        type: object
                      magnum:
                        description: The Magnum cluster that owns the servers, and replaces them.
                        properties:
                          cluster:
                            description: The cluster, by name or ID.
                            maxLength: 242
                            pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                            type: string
                        required:
                        - cluster
                        type: object
                      secretRef:
                        description: >-
                          A Secret in the operator's namespace, with the key `clouds.yaml` (and,
                          optionally, `secure.yaml`) or `cloud.conf`, and, optionally, `ca.crt`.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      server:
                        description: The servers to launch with Nova. `template.locations` are availability zones.
                        properties:
                          flavor:
                            description: The flavor, by name or ID.
                            maxLength: 255
                            minLength: 1
                            type: string
                          image:
                            description: The image, by name or ID.
                            maxLength: 255
                            minLength: 1
                            type: string
                          keyName:
                            description: The SSH key pair, which must belong to the user of the credentials.
                            maxLength: 255
                            minLength: 1
                            type: string
                          networks:
                            description: "The networks to attach, each by name or ID. Default: the project's only network."
                            items:
                              maxLength: 255
                              minLength: 1
                              type: string
                            maxItems: 8
                            type: array
                          rootVolume:
                            description: "Boots from a new volume, which is deleted with the server. Default: the flavor's disk."
                            properties:
                              sizeGiB:
                                description: The size in GiB.
                                format: int32
                                maximum: 65536.0
                                minimum: 1.0
                                type: integer
                              type:
                                description: "The volume type, by name or ID. Default: the cloud's."
                                maxLength: 255
                                minLength: 1
                                type: string
                            required:
                            - sizeGiB
                            type: object
                          securityGroups:
                            description: "The security groups, each by name or ID. Default: the project's `default` group."
                            items:
                              maxLength: 255
                              minLength: 1
                              type: string
                            maxItems: 32
                            type: array
                        required:
                        - flavor
                        - image
                        type: object
                    required:
                    - secretRef
                    type: object
                    x-kubernetes-validations:
                    - message: openstack must set at most one of server, magnum and heat
                      rule: "[has(self.server), has(self.magnum), has(self.heat)].filter(set, set).size() <= 1"
                  proxmox:
                    description: Proxmox VE. VMs are found by their Node's system UUID.
                    properties:
                      secretRef:
                        description: >-
                          A Secret in the operator's namespace, with the keys `endpoint` (one URL, or
                          several with commas between them), `token` (`user@realm!name=secret`) and,
                          optionally, `ca.crt`.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      server:
                        description: >-
                          The VMs to launch. Without it, VMs are rebooted and fenced, but never created
                          or deleted.
                        properties:
                          isoStorage:
                            description: "The storage for the ISO image that holds the user data until the node has joined. Default: `local`."
                            maxLength: 100
                            pattern: ^[A-Za-z][-A-Za-z0-9_.]*$
                            type: string
                          pool:
                            description: The resource pool to put the VM in.
                            maxLength: 200
                            pattern: ^[-A-Za-z0-9_./]+$
                            type: string
                          storage:
                            description: >-
                              The storage for the disks of a full clone. Without it, the clone is a linked
                              one.
                            maxLength: 100
                            pattern: ^[A-Za-z][-A-Za-z0-9_.]*$
                            type: string
                          template:
                            description: >-
                              The template to clone, by name or VM ID. Of several with one name, that on the
                              new VM's host is preferred.
                            maxLength: 255
                            minLength: 1
                            minimum: 1.0
                            x-kubernetes-int-or-string: true
                        required:
                        - template
                        type: object
                    required:
                    - secretRef
                    type: object
                  redfish:
                    description: >-
                      Bare metal with Redfish BMCs. Power only; machines are found by their Node's
                      name.
                    properties:
                      secretRef:
                        description: >-
                          A Secret in the operator's namespace, whose key `bmcs.yaml` gives each node's
                          BMC address and credentials.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - secretRef
                    type: object
                  webhook:
                    description: A service of your own, for Nodes with any providerID that it knows.
                    properties:
                      secretRef:
                        description: >-
                          A Secret in the operator's namespace, with the keys `endpoint`, `token` and,
                          optionally, `ca.crt`.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      server:
                        additionalProperties:
                          maxLength: 4096
                          type: string
                        description: >-
                          Parameters of the machines to launch, passed to the service unchanged; it may
                          be `{}`. Without it, machines are rebooted and fenced, but never launched or
                          deleted.
                        maxProperties: 64
                        type: object
                    required:
                    - secretRef
                    type: object
                type: object
                x-kubernetes-validations:
                - message: "provider must set exactly one of: aws, clusterApi, fenceAgent, hetzner, openstack, proxmox, redfish, webhook"
                  rule: "[has(self.aws), has(self.clusterApi), has(self.fenceAgent), has(self.hetzner), has(self.openstack), has(self.proxmox), has(self.redfish), has(self.webhook)].exists_one(set, set)"
              repair:
                default:
                  drain:
                    barePods: Block
                    emptyDir: Evict
                    onTimeout: Wait
                    timeout: 30m
                    volumeTimeout: 2m
                  joinTimeout: 10m
                  rebootTimeout: 5m
                  relapseWindow: 1h
                description: What is done to an unhealthy node.
                properties:
                  approval:
                    description: >-
                      Steps that wait for a person to run `noderepair approve`, unless the repair is
                      Manual.
                    items:
                      enum:
                      - Drain
                      - Reboot
                      - PowerCycle
                      - Replace
                      - Remove
                      type: string
                    maxItems: 5
                    type: array
                  assumePoweredOffAfter:
                    description: >-
                      Where no provider can tell, takes a node that has been unreachable this long to
                      be powered off. Off unless given. If the machine in fact runs, its pods may run
                      twice.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                      rule: >-
                        self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                        <= duration('87600h')
                  drain:
                    default:
                      barePods: Block
                      emptyDir: Evict
                      onTimeout: Wait
                      timeout: 30m
                      volumeTimeout: 2m
                    description: How pods leave a live node.
                    properties:
                      barePods:
                        default: Block
                        description: "Pods with no controller, which nothing would re-create. Block: the drain waits for a person. Evict: they are evicted like any other."
                        enum:
                        - Block
                        - Evict
                        type: string
                      emptyDir:
                        default: Evict
                        description: "Pods with an emptyDir volume, whose contents an eviction discards: Evict or Block."
                        enum:
                        - Block
                        - Evict
                        type: string
                      loadBalancerDelay:
                        description: >-
                          The least time from a live node's exclusion from external load balancers to its
                          losing power.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                          rule: >-
                            self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                            <= duration('87600h')
                      onTimeout:
                        default: Wait
                        description: "Wait: stay blocked and say so. Force: delete the remaining pods, each with its own grace period, overriding PodDisruptionBudgets."
                        enum:
                        - Wait
                        - Force
                        type: string
                      surge:
                        description: >-
                          Starts another pod of a Deployment elsewhere, where a PodDisruptionBudget
                          blocks an eviction only for want of one.
                        type: boolean
                      timeout:
                        default: 30m
                        description: How long a drain may take before `onTimeout` applies.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                          rule: >-
                            self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                            <= duration('87600h')
                      volumeTimeout:
                        default: 2m
                        description: How long to wait for volumes to detach once the pods have left.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                          rule: >-
                            self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                            <= duration('87600h')
                    type: object
                  evidence:
                    description: >-
                      Saves the Node's conditions, Events and pods, and the machine's console log,
                      before a step touches its power. `noderepair evidence` shows them.
                    type: boolean
                  joinTimeout:
                    default: 10m
                    description: How long a new machine has to become a healthy Node.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                      rule: >-
                        self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                        <= duration('87600h')
                  rebootTimeout:
                    default: 5m
                    description: >-
                      How long a node has to turn healthy after a Reboot, PowerCycle or Drain, before
                      the next step.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                      rule: >-
                        self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                        <= duration('87600h')
                  relapseWindow:
                    default: 1h
                    description: A node that fails again this soon after a step cured it skips that step.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                      rule: >-
                        self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                        <= duration('87600h')
                  softReboot:
                    description: "Provider: the provider reboots a live node. Pod: a pod on the node signals systemd, which needs no provider."
                    enum:
                    - Provider
                    - Pod
                    type: string
                  steps:
                    description: "Steps to try in order: Drain, Reboot, PowerCycle, Replace or Remove. When left out, whichever of Reboot and Replace the set can do, as `status.steps` shows."
                    items:
                      enum:
                      - Drain
                      - Reboot
                      - PowerCycle
                      - Replace
                      - Remove
                      type: string
                    maxItems: 5
                    minItems: 1
                    type: array
                    x-kubernetes-validations:
                    - message: steps must not repeat a step
                      rule: self.all(step, self.exists_one(other, other == step))
                    - message: "steps must end at Replace or Remove: no node is left for a later step"
                      rule: self.all(step, !(step in ['Replace', 'Remove']) || step == self[size(self) - 1])
                type: object
              replicas:
                description: >-
                  How many nodes the set keeps. When left out, nodes are replaced but the set is
                  never resized.
                format: int32
                maximum: 10000.0
                minimum: 0.0
                type: integer
              rollout:
                default:
                  maxSurge: 1
                  replaceAdopted: false
                  strategy: None
                description: Whether nodes made from an older template are replaced.
                properties:
                  maxSurge:
                    default: 1
                    description: >-
                      How many nodes a rollout may add beyond the set's size. A count or a
                      percentage, rounded up, and at least 1. `limits.maxConcurrent` and
                      `limits.maxReplacementsPerHour` apply too.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count such as 2, or a percentage from 0% to 100%
                      rule: "type(self) == int ? (self >= 0 && self <= 1000000) : self.matches('^(100|[0-9]?[0-9])%$')"
                  replaceAdopted:
                    default: false
                    description: Also replaces the nodes that the set adopted, whose template it cannot know.
                    type: boolean
                  strategy:
                    default: None
                    description: "None: only new machines get a changed template. Rolling: a changed image, machine type, bootstrap or version replaces the nodes that the set launched, each new one first."
                    enum:
                    - None
                    - Rolling
                    type: string
                type: object
              selector:
                description: >-
                  The nodes of this set. Existing nodes are adopted as they are. A node that two
                  sets select is repaired by neither.
                properties:
                  matchExpressions:
                    description: Requirements that a node's labels must meet, all of them.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label is compared with `values`.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 256
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: values is required for In and NotIn, and forbidden for Exists and DoesNotExist
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that a node must carry, all of them.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: every key must be a valid label key, such as pool or example.com/pool
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
                x-kubernetes-validations:
                - message: "selector must not be empty: give matchLabels or matchExpressions"
                  rule: >-
                    (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                    (has(self.matchExpressions) && size(self.matchExpressions) > 0)
              template:
                description: What new machines are made from. Needed only to launch machines.
                properties:
                  bootstrap:
                    description: How the machine joins the cluster.
                    properties:
                      custom:
                        description: >-
                          Hands the machine your own user data, with each `@KUBERNETES_VERSION@` replaced
                          by `template.version`.
                        properties:
                          userData:
                            description: >-
                              The user data. Anyone who can read the NodeSet can read it, so keep join tokens
                              in `userDataSecretRef`.
                            maxLength: 65536
                            minLength: 1
                            type: string
                          userDataSecretRef:
                            description: >-
                              A Secret in the operator's namespace whose key `userData` holds the user data.
                              It is read at each launch.
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                minLength: 1
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: "custom must set exactly one of: userData, userDataSecretRef"
                          rule: has(self.userData) != has(self.userDataSecretRef)
                      k3s:
                        description: >-
                          Installs k3s through cloud-init and joins as an agent, or as a server if the
                          role is ControlPlane. It never starts a new cluster.
                        properties:
                          config:
                            description: >-
                              More of k3s's `config.yaml`, as YAML text. It must not set `cluster-init`,
                              `cluster-reset`, `server`, `token`, `token-file`, `node-name` or `with-node-id`.
                            maxLength: 16384
                            type: string
                            x-kubernetes-validations:
                            - message: "config must not set cluster-init or cluster-reset: a new machine always joins"
                              rule: "!self.matches('(?m)^ *cluster-(init|reset)')"
                          preJoinCommands:
                            description: >-
                              Shell commands to run as root before the join, in order, each in its own `sh
                              -e`. If one fails, the rest are skipped and the machine does not join.
                              `KUBERNETES_VERSION` is exported.
                            items:
                              maxLength: 16384
                              minLength: 1
                              type: string
                            maxItems: 64
                            type: array
                          secretRef:
                            description: >-
                              A Secret in the operator's namespace with the keys `url`, such as
                              `https://k3s.example:6443`, and `token`. Servers need the server token.
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                minLength: 1
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                        required:
                        - secretRef
                        type: object
                      kubeadm:
                        description: "Runs `kubeadm join` through cloud-init, with a short-lived token made for that machine. The API server's address and CA come from the ConfigMap kube-public/cluster-info. `kubeadm: {}` is enough for an image that has kubeadm, the kubelet and a container runtime."
                        properties:
                          certificatesSecretRef:
                            description: "Needed for the role ControlPlane: a Secret in the operator's namespace with the keys `ca.crt`, `ca.key`, `front-proxy-ca.crt`, `front-proxy-ca.key`, `sa.pub`, `sa.key`, `etcd-ca.crt` and `etcd-ca.key`. With an external etcd, `external-etcd-ca.crt`, `external-etcd.crt` and `external-etcd.key` take the place of the last two."
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                minLength: 1
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          kubeletExtraArgs:
                            additionalProperties:
                              maxLength: 4096
                              type: string
                            description: "Extra kubelet flags, named without their dashes, such as `cloud-provider: external`."
                            maxProperties: 64
                            type: object
                            x-kubernetes-validations:
                            - message: kubeletExtraArgs must name flags without leading dashes, such as max-pods
                              rule: self.all(flag, flag.matches('^[a-z][-a-z0-9]{0,127}$'))
                            - message: "kubeletExtraArgs must not set hostname-override: a Node takes its machine's name"
                              rule: "!('hostname-override' in self)"
                          preJoinCommands:
                            description: >-
                              Shell commands to run as root before the join, in order, each in its own `sh
                              -e`. If one fails, the rest are skipped and the machine does not join.
                              `KUBERNETES_VERSION` is exported.
                            items:
                              maxLength: 16384
                              minLength: 1
                              type: string
                            maxItems: 64
                            type: array
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: "bootstrap must set exactly one of: kubeadm, k3s, custom"
                      rule: "[has(self.kubeadm), has(self.k3s), has(self.custom)].exists_one(set, set)"
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: >-
                      Labels that the operator puts on the new Node. They must match the set's
                      selector. A change is applied in place to the nodes that the set launched.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: every key must be a valid label key, such as pool or example.com/pool
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                  locations:
                    description: >-
                      Where machines may be launched. New nodes are spread evenly. A replacement
                      tries its predecessor's location first, and the next when one is sold out. When left
                      out, a replacement goes where its predecessor was.
                    items:
                      maxLength: 63
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                  role:
                    default: Worker
                    description: What the machine joins as.
                    enum:
                    - Worker
                    - ControlPlane
                    type: string
                  taints:
                    description: >-
                      Taints for the new Node, which kubeadm and k3s register it with. A change is
                      applied in place, like `labels`.
                    items:
                      properties:
                        effect:
                          description: What the taint does to pods that do not tolerate it.
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          description: The taint's key.
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        value:
                          description: The taint's value.
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                      required:
                      - effect
                      - key
                      type: object
                    maxItems: 16
                    type: array
                    x-kubernetes-list-map-keys:
                    - key
                    - effect
                    x-kubernetes-list-type: map
                  version:
                    description: >-
                      The Kubernetes version that the machine joins with, such as v1.34.3, or
                      v1.34.3+k3s1 for k3s. It is checked against the version skew policy, handed to the
                      bootstrap data, and required of the new kubelet. When left out, the bootstrap data
                      gets the API server's version.
                    maxLength: 64
                    pattern: ^v?1\.[0-9]{1,3}\.[0-9]{1,3}([-+][-+.a-z0-9]*)?$
                    type: string
                required:
                - bootstrap
                type: object
            required:
            - selector
            type: object
            x-kubernetes-validations:
            - message: "replicas needs template: without one no machine can be launched"
              rule: "!has(self.replicas) || has(self.template)"
            - message: >-
                replicas needs a provider that launches single machines, with its server
                settings; a group provider owns the size itself
              rule: "!has(self.replicas) || (has(self.provider) && (has(self.provider.hetzner) && has(self.provider.hetzner.server) || has(self.provider.openstack) && has(self.provider.openstack.server) || has(self.provider.proxmox) && has(self.provider.proxmox.server) || has(self.provider.webhook) && has(self.provider.webhook.server)))"
            - message: >-
                rollout.strategy Rolling needs template, and a provider that launches single
                machines
              rule: >-
                self.rollout.strategy == 'None' || (has(self.template) && has(self.provider) &&
                (has(self.provider.hetzner) && has(self.provider.hetzner.server) ||
                has(self.provider.openstack) && has(self.provider.openstack.server) ||
                has(self.provider.proxmox) && has(self.provider.proxmox.server) || has(self.provider.webhook) &&
                has(self.provider.webhook.server)))
            - message: >-
                template.labels must hold every label of selector.matchLabels, or new nodes
                would not belong to the set
              rule: "!has(self.template) || !has(self.selector.matchLabels) || self.selector.matchLabels.all(key, has(self.template.labels) && key in self.template.labels && self.template.labels[key] == self.selector.matchLabels[key])"
            - message: >-
                template.labels must meet selector.matchExpressions, or new nodes would not
                belong to the set
              rule: "!has(self.template) || !has(self.selector.matchExpressions) || self.selector.matchExpressions.all(it, (it.operator in ['In', 'Exists']) == (has(self.template.labels) && it.key in self.template.labels && (!has(it.values) || size(it.values) == 0 || self.template.labels[it.key] in it.values)))"
            - message: >-
                cleanup.keepFailedFor does not work with Magnum, Heat or Cluster API, which
                launch a successor only after the deletion
              rule: "!has(self.cleanup.keepFailedFor) || duration(self.cleanup.keepFailedFor) == duration('0s') || !has(self.provider) || !(has(self.provider.clusterApi) || has(self.provider.openstack) && (has(self.provider.openstack.magnum) || has(self.provider.openstack.heat)))"
            - message: health.poweredOffFor needs a provider, which is what shows a machine off
              rule: "!has(self.health.poweredOffFor) || has(self.provider)"
          status:
            default:
              observedGeneration: -1
            description: What the operator sees of the set.
            properties:
              conditions:
                description: "Ready: the spec and the provider are usable. NodesHealthy: no node is unhealthy. BreakerOpen: repairs are held back. Converged: the set is at its size and on its template. Maintained: no planned work is due. Stalled: a person is needed."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              desiredNodes:
                description: How many nodes the set is meant to have.
                format: int32
                minimum: 0.0
                type: integer
              failedLaunches:
                description: How many launches in a row have failed.
                format: int32
                minimum: 0.0
                type: integer
              held:
                description: The first 20 nodes that are left alone, and why.
                items:
                  properties:
                    name:
                      description: The Node's name.
                      type: string
                    reason:
                      description: Why it is left alone.
                      type: string
                  required:
                  - name
                  - reason
                  type: object
                type: array
              history:
                description: >-
                  What `maxReplacementsPerHour` and `maxFailedLaunches` are counted from. It
                  outlives the repairs.
                properties:
                  launches:
                    description: How the last 40 launches under the present spec ended, oldest first.
                    items:
                      properties:
                        brokeAt:
                          description: >-
                            When the node needed a repair, if that was within `relapseWindow` of joining.
                            It then counts as a failed launch.
                          format: date-time
                          type: string
                        endedAt:
                          description: When the machine joined, or the launch failed.
                          format: date-time
                          type: string
                        epoch:
                          description: The version of the NodeSet under which it was made.
                          type: string
                        failure:
                          description: Why the launch failed, if it did.
                          type: string
                        location:
                          description: Where the machine was, or was last asked for.
                          type: string
                        name:
                          description: The machine's name.
                          type: string
                        nodeUID:
                          description: The UID of the Node that the machine registered.
                          type: string
                        overQuota:
                          description: Whether it failed for a quota.
                          type: boolean
                        token:
                          description: The launch's token.
                          type: string
                      type: object
                    type: array
                  replacements:
                    description: The Replace steps that started in the last hour, oldest first.
                    items:
                      properties:
                        nodeName:
                          description: The node that it replaces.
                          type: string
                        startedAt:
                          description: When the step started.
                          format: date-time
                          type: string
                      required:
                      - nodeName
                      - startedAt
                      type: object
                    type: array
                type: object
              keptMachines:
                description: The retired machines that stay powered off for `cleanup.keepFailedFor`.
                items:
                  properties:
                    name:
                      description: The name that its Node had.
                      type: string
                    nodeNames:
                      description: Its other names, under which data is looked for before it is deleted.
                      items:
                        type: string
                      type: array
                    provider:
                      description: Where it is, even if the NodeSet has moved to another provider since.
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                    providerID:
                      description: The machine's provider ID.
                      type: string
                    until:
                      description: When it is deleted.
                      format: date-time
                      type: string
                  required:
                  - name
                  - providerID
                  - until
                  type: object
                type: array
              launches:
                description: >-
                  The machines that the set is launching or taking back, and the last few that
                  ended.
                items:
                  properties:
                    addresses:
                      description: The machine's IP addresses.
                      items:
                        type: string
                      type: array
                    controlPlane:
                      description: >-
                        Whether the machine joins the control plane, and so may leave an etcd member
                        behind.
                      type: boolean
                    deletedAt:
                      description: When the provider accepted the machine's deletion.
                      format: date-time
                      type: string
                    discardedAt:
                      description: When nothing was left to do about the unwanted machine.
                      format: date-time
                      type: string
                    epoch:
                      description: >-
                        The version of the NodeSet under which a failure counts toward
                        `maxFailedLaunches`.
                      type: string
                    evidenceAt:
                      description: When the evidence of its failure had been saved, or that had failed.
                      format: date-time
                      type: string
                    failedAt:
                      description: When the launch failed.
                      format: date-time
                      type: string
                    given:
                      description: The labels and taints for the machine's Node.
                      properties:
                        labels:
                          additionalProperties:
                            type: string
                          description: The Node's labels.
                          type: object
                        taints:
                          description: The Node's taints.
                          items:
                            properties:
                              effect:
                                description: What the taint does to pods that do not tolerate it.
                                enum:
                                - NoSchedule
                                - PreferNoSchedule
                                - NoExecute
                                type: string
                              key:
                                description: The taint's key.
                                maxLength: 317
                                pattern: >-
                                  ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                type: string
                              value:
                                description: The taint's value.
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                type: string
                            required:
                            - effect
                            - key
                            type: object
                          type: array
                      type: object
                    group:
                      description: The group that launched the machine, where the provider has groups.
                      type: string
                    groupSize:
                      description: That group's size without this machine's surge.
                      format: int32
                      minimum: 0.0
                      type: integer
                    hasJoinToken:
                      description: Whether a join token for the machine may still exist.
                      type: boolean
                    hasUserData:
                      description: Whether the provider may still keep the machine's user data.
                      type: boolean
                    joinedAt:
                      description: When the Node had been healthy for `stableFor`.
                      format: date-time
                      type: string
                    kept:
                      description: Why the unwanted machine was not deleted.
                      type: string
                    leftGroupAt:
                      description: When the provider accepted the machine's removal from its group.
                      format: date-time
                      type: string
                    location:
                      description: Where the machine is, or is to be tried first.
                      type: string
                    message:
                      description: >-
                        Why it or its latest request failed, in the provider's words where it gave any,
                        or why the machine was left.
                      type: string
                    name:
                      description: The machine's name.
                      type: string
                    noRoom:
                      description: Whether the provider refused for want of room, as when a quota is spent.
                      type: boolean
                    nodeName:
                      description: The name of the Node that the machine registered.
                      type: string
                    nodeNames:
                      description: Every name by which the cluster has known the machine, other than its own.
                      items:
                        type: string
                      type: array
                    nodeUID:
                      description: The UID of that Node.
                      type: string
                    overQuota:
                      description: Whether it failed for a quota, whether or not a deletion would make room.
                      type: boolean
                    pinned:
                      description: >-
                        Whether volumes need the machine in that location, so that it waits for it to
                        work again.
                      type: boolean
                    provider:
                      description: >-
                        The provider that was asked. The machine is looked for there, even if the
                        NodeSet has moved to another since.
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                    providerID:
                      description: The machine that the provider made.
                      type: string
                    removedBy:
                      description: The NodeRepair that removes the machine, which had registered a Node.
                      type: string
                    replaces:
                      description: >-
                        Labels the machine too, so that a repair that is restored from a backup finds
                        it.
                      type: string
                    requestedAt:
                      description: When the provider was asked, unless it is known to have refused.
                      format: date-time
                      type: string
                    running:
                      description: Whether the provider has reported the machine running.
                      type: boolean
                    soldOut:
                      description: The locations that had no machine to give.
                      items:
                        type: string
                      type: array
                    startedAt:
                      description: >-
                        When the provider was first asked. A Node or a machine that is older is not
                        this launch's.
                      format: date-time
                      type: string
                    template:
                      description: The hash of the template that the machine is made from.
                      type: string
                    token:
                      description: Labels the machine, so that it is found again after a crash. Not a secret.
                      type: string
                    unwanted:
                      description: Whether the machine is unwanted, having failed or become surplus.
                      type: boolean
                    version:
                      description: The Kubernetes version that its kubelet must have.
                      type: string
                    waitingSince:
                      description: When `joinTimeout` began to run.
                      format: date-time
                      type: string
                  type: object
                type: array
              leakedMachines:
                description: >-
                  How many machines carry the set's labels but belong to no Node, launch or
                  repair.
                format: int32
                minimum: 0.0
                type: integer
              leaks:
                description: The first 20 of those.
                items:
                  properties:
                    kept:
                      description: Why it is not deleted, although the set deletes leaks.
                      type: string
                    name:
                      description: The machine's name.
                      type: string
                    nodeNames:
                      description: The names that its Nodes are known to have had.
                      items:
                        type: string
                      type: array
                    providerID:
                      description: The machine's provider ID.
                      type: string
                    since:
                      description: When it was first seen to belong to nothing.
                      format: date-time
                      type: string
                  required:
                  - name
                  - providerID
                  - since
                  type: object
                type: array
              maintenance:
                description: How far the planned work has come.
                properties:
                  nextWindow:
                    description: When the next window opens, while work waits for one.
                    format: date-time
                    type: string
                  pendingNodes:
                    description: How many nodes have planned work due or under way, for it or for a condition.
                    format: int32
                    minimum: 0.0
                    type: integer
                  progress:
                    description: In a few words, such as "7 of 40, next window Sat 22:00 Europe/Berlin".
                    type: string
                  reboot:
                    description: The value of `maintenance.reboot` that is being carried out, or has been.
                    type: string
                  rebootedNodes:
                    description: How many nodes have been rebooted for it.
                    format: int32
                    minimum: 0.0
                    type: integer
                  requestedAt:
                    description: >-
                      When the operator first saw that value. Nodes that joined later are not
                      rebooted for it.
                    format: date-time
                    type: string
                type: object
              nodes:
                description: How many Nodes the selector matches.
                format: int32
                minimum: 0.0
                type: integer
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              outdatedNodes:
                description: How many nodes were made from an older template.
                format: int32
                minimum: 0.0
                type: integer
              plan:
                description: "In Observe mode: what would be launched, removed, replaced or rebooted."
                items:
                  type: string
                type: array
              readyNodes:
                description: How many of the nodes are Ready.
                format: int32
                minimum: 0.0
                type: integer
              repairingNodes:
                description: How many nodes a repair is acting on.
                format: int32
                minimum: 0.0
                type: integer
              selector:
                description: The selector as text, for the scale subresource.
                type: string
              state:
                description: OK, or whichever of Stalled, NotReady, Paused, BreakerOpen and CoolingDown hold.
                type: string
              steps:
                description: The steps of a repair that names none.
                items:
                  enum:
                  - Drain
                  - Reboot
                  - PowerCycle
                  - Replace
                  - Remove
                  type: string
                type: array
              unhealthyNodes:
                description: >-
                  How many nodes count toward the breaker, those still inside their timer
                  included.
                format: int32
                minimum: 0.0
                type: integer
              vanished:
                description: >-
                  The first 20 members whose Node something else deleted, until a repair has
                  dealt with them.
                items:
                  properties:
                    addresses:
                      description: The Node's IP addresses.
                      items:
                        type: string
                      type: array
                    bootID:
                      description: The boot ID before the repair. Another one proves a reboot.
                      type: string
                    controlPlane:
                      description: Whether the node is part of the control plane.
                      type: boolean
                    etcdClusterID:
                      description: The etcd cluster of that member, in hexadecimal.
                      type: string
                    etcdMemberID:
                      description: The node's etcd member, in hexadecimal as etcdctl shows it.
                      type: string
                    fenceFirst:
                      description: >-
                        Whether a retirement powers the machine off before that member is looked at, as
                        k3s and Cluster API need.
                      type: boolean
                    formerNames:
                      description: The names of the machine's earlier Nodes, under which it may still hold data.
                      items:
                        type: string
                      type: array
                    hostname:
                      description: The Node's `kubernetes.io/hostname` label, by which volumes name it.
                      type: string
                    k3s:
                      description: Whether the node runs k3s.
                      type: boolean
                    localVolumes:
                      description: The bound volumes that live on the machine's own disks.
                      items:
                        properties:
                          claimName:
                            description: The name of the claim bound to it.
                            type: string
                          claimNamespace:
                            description: The namespace of the claim bound to it.
                            type: string
                          claimUID:
                            description: The UID of the claim bound to it.
                            type: string
                          name:
                            description: The PersistentVolume's name.
                            type: string
                        required:
                        - claimName
                        - claimNamespace
                        - claimUID
                        - name
                        type: object
                      type: array
                    location:
                      description: Where the provider runs the machine.
                      type: string
                    monitors:
                      description: The Ceph monitors on the node, as namespace/name.
                      items:
                        type: string
                      type: array
                    nodeCreatedAt:
                      description: When the Node was created. Kept only until its machine has been matched.
                      format: date-time
                      type: string
                    nodeName:
                      description: The Node's name.
                      type: string
                    nodeUID:
                      description: The Node's UID. Another Node of the same name is never touched.
                      type: string
                    osds:
                      description: The Ceph OSDs that live on the machine's own disks.
                      items:
                        description: An OSD whose data lives on the machine's own disks.
                        properties:
                          claims:
                            additionalProperties:
                              type: string
                            description: >-
                              The UID of each PersistentVolumeClaim that it is stored on, by name. A purge
                              deletes them.
                            type: object
                          crushHost:
                            description: The host bucket that holds it in the CRUSH map.
                            type: string
                          deployment:
                            description: The Deployment that runs it, if it has one.
                            type: string
                          id:
                            description: The OSD's number. Ceph gives it to another OSD once this one is purged.
                            format: int32
                            minimum: 0.0
                            type: integer
                          namespace:
                            description: The namespace of its CephCluster.
                            type: string
                          uuid:
                            description: The OSD's identity. An OSD of the same number but another UUID is never touched.
                            type: string
                        required:
                        - crushHost
                        - id
                        - namespace
                        type: object
                      type: array
                    portableOsds:
                      description: Whether an OSD that can move to another node runs on this one.
                      type: boolean
                    providerID:
                      description: >-
                        The machine, as the Node's `spec.providerID` named it, or as it was matched for
                        stock k3s.
                      type: string
                    region:
                      description: The Node's `topology.kubernetes.io/region` label.
                      type: string
                    systemUUID:
                      description: The Node's system UUID, unless its providerID is a cloud's.
                      type: string
                    zone:
                      description: The Node's `topology.kubernetes.io/zone` label.
                      type: string
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
            type: object
        required:
        - spec
        title: NodeSet
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 54 characters long
          rule: size(self.metadata.name) <= 54
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.nodes
      status: {}
