apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderepairs.noderepair.dev
spec:
  group: noderepair.dev
  names:
    categories:
    - noderepair-all
    kind: NodeRepair
    plural: noderepairs
    shortNames:
    - nrep
    singular: noderepair
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.target.nodeName
      name: Node
      type: string
    - jsonPath: .status.nodeSet
      name: Set
      type: string
    - jsonPath: .status.step
      name: Step
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.waitingFor
      name: Waiting for
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.trigger
      name: Trigger
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Succeeded")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A NodeRepair drains, reboots, replaces or removes one node, once. Deleting it
          cancels it, unless it has committed.
        properties:
          spec:
            default:
              dryRun: false
            description: >-
              The node to repair, and how. Only `reason` can be changed later, and
              `approved`, `assumePoweredOff`, `cleanup` and `drain`, by which a person consents.
            properties:
              approved:
                description: >-
                  Lets the repair take the steps that its NodeSet lists in `repair.approval`, all
                  of them.
                type: boolean
              assumePoweredOff:
                default: false
                description: >-
                  States that the machine is off, where no provider can tell, or in answer to the
                  `PowerOffStuck` of a Replace or Remove. Ignored while the kubelet renews its
                  Lease. If the machine in fact runs, its pods may run twice and corrupt their volumes.
                type: boolean
              cleanup:
                description: Overrides the NodeSet's `cleanup`.
                properties:
                  ceph:
                    description: "Keep: a machine with Ceph OSDs is powered off but not deleted. Purge: its OSDs are removed once Ceph calls that safe, and then the machine is deleted."
                    enum:
                    - Keep
                    - Purge
                    type: string
                  cephClusterNodes:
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
              drain:
                description: Overrides the NodeSet's `repair.drain`.
                properties:
                  barePods:
                    description: "Pods with no controller, which nothing would re-create: Block or Evict."
                    enum:
                    - Block
                    - Evict
                    type: string
                  emptyDir:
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
                    description: How long the drain may take before `onTimeout` applies.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                      rule: >-
                        self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                        <= duration('87600h')
                  volumeTimeout:
                    description: How long to wait for volumes to detach once the pods have left.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s or 1h30m, from 0s to 87600h
                      rule: >-
                        self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self)
                        <= duration('87600h')
                type: object
              dryRun:
                default: false
                description: "Touches nothing: the phase becomes Planned, and `status.plan` lists what would be done."
                nullable: true
                type: boolean
              nodeName:
                description: The Node to repair. Defaults to `metadata.name`.
                maxLength: 253
                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                type: string
              nodeUID:
                description: The Node's UID, as a guard against a successor of the same name.
                maxLength: 64
                type: string
              reason:
                description: Why a person wants the repair, for its record.
                maxLength: 1000
                type: string
              steps:
                description: "Steps to try in order: Drain, Reboot, PowerCycle, Replace or Remove. Defaults to the NodeSet's. Drain, PowerCycle and Remove also work for a node in no set."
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
              trigger:
                default: Manual
                description: >-
                  Why the repair exists. A Manual one skips the breaker, the hourly cap and the
                  set's mode, and is never pruned. Only a Health one is cancelled when its node
                  recovers. An External one was made from a NodeRepairTemplate, and is deleted by its
                  checker. Maintenance and Rollout ones begin only in a maintenance window.
                enum:
                - Manual
                - Health
                - ScaleDown
                - Rollout
                - External
                - Maintenance
                type: string
            type: object
            x-kubernetes-validations:
            - fieldPath: .nodeName
              message: "nodeName is immutable: delete this NodeRepair and create another"
              rule: "has(self.nodeName) ? (has(oldSelf.nodeName) && self.nodeName == oldSelf.nodeName) : !has(oldSelf.nodeName)"
            - fieldPath: .nodeUID
              message: "nodeUID is immutable: delete this NodeRepair and create another"
              rule: "has(self.nodeUID) ? (has(oldSelf.nodeUID) && self.nodeUID == oldSelf.nodeUID) : !has(oldSelf.nodeUID)"
            - fieldPath: .trigger
              message: "trigger is immutable: delete this NodeRepair and create another"
              rule: "has(self.trigger) ? (has(oldSelf.trigger) && self.trigger == oldSelf.trigger) : !has(oldSelf.trigger)"
            - fieldPath: .steps
              message: "steps is immutable: delete this NodeRepair and create another"
              rule: "has(self.steps) ? (has(oldSelf.steps) && self.steps == oldSelf.steps) : !has(oldSelf.steps)"
            - fieldPath: .dryRun
              message: "dryRun is immutable: delete this NodeRepair and create another"
              rule: "has(self.dryRun) ? (has(oldSelf.dryRun) && self.dryRun == oldSelf.dryRun) : !has(oldSelf.dryRun)"
            - fieldPath: .dryRun
              message: dryRun must be true or false, not empty
              rule: has(self.dryRun)
          status:
            default:
              observedGeneration: -1
            description: How far the repair has come.
            properties:
              attempts:
                description: One entry for each step that was begun or skipped, oldest first.
                items:
                  properties:
                    askedToConfirm:
                      description: >-
                        Whether `assumePoweredOff` was not set while the power-off was overdue, or
                        while the provider could not tell how it went. Only then does setting it count for a
                        machine last seen running.
                      type: boolean
                    bootID:
                      description: The node's boot ID just before its power was touched.
                      type: string
                    bootsFromOff:
                      description: Whether that request was to power on a machine that was off.
                      type: boolean
                    claimsDeletedAt:
                      description: When the claims bound to the machine's disks were deleted.
                      format: date-time
                      type: string
                    clusterStatusFlaw:
                      description: Why kubeadm's ClusterStatus was left untouched.
                      type: string
                    delete:
                      description: The request to delete the machine.
                      properties:
                        acceptedAt:
                          description: When the provider accepted. Until then the outcome is unknown.
                          format: date-time
                          type: string
                        after:
                          description: >-
                            The provider's latest power action before the call, by which a lost reply is
                            looked up.
                          type: string
                        requestedAt:
                          description: Written before the provider is called.
                          format: date-time
                          type: string
                      required:
                      - requestedAt
                      type: object
                    deregisteredAt:
                      description: When kubeadm's and k3s's records of the node were gone.
                      format: date-time
                      type: string
                    disposedAt:
                      description: When the machine was confirmed deleted, or found to be one that cannot be.
                      format: date-time
                      type: string
                    drainedAt:
                      description: When the volumes had detached too, or the wait for them ran out.
                      format: date-time
                      type: string
                    drainedLive:
                      description: Whether the node's kubelet was reporting when the step Drain had emptied it.
                      type: boolean
                    drainingSince:
                      description: When the drain began, from which its timeout runs.
                      format: date-time
                      type: string
                    emptiedAt:
                      description: When the last pod had left.
                      format: date-time
                      type: string
                    evacuatedAt:
                      description: When Longhorn had no replica left on the node.
                      format: date-time
                      type: string
                    evacuating:
                      description: Whether Longhorn has been asked to move the node's replicas away.
                      type: boolean
                    evidenceAt:
                      description: When the evidence had been saved, or that had failed.
                      format: date-time
                      type: string
                    excludedAt:
                      description: When the repair had excluded the node from external load balancers.
                      format: date-time
                      type: string
                    fencedAt:
                      description: When the machine was confirmed off or gone, or assumed to be off.
                      format: date-time
                      type: string
                    givenUp:
                      description: Why the repair went on to the next step.
                      type: string
                    hooks:
                      description: The hooks that have been started for this step.
                      items:
                        properties:
                          at:
                            description: Where in the step it runs.
                            enum:
                            - BeforeDrain
                            - BeforePower
                            - BeforeReturn
                            type: string
                          failure:
                            description: Why it failed, if the repair went on regardless.
                            type: string
                          job:
                            description: Its Job, in the operator's namespace.
                            type: string
                          jobState:
                            description: What has become of that Job.
                            enum:
                            - Requested
                            - Running
                            - Succeeded
                            - Failed
                            - Deleted
                            type: string
                          name:
                            description: The hook.
                            type: string
                          overdue:
                            description: >-
                              Whether it timed out while the node was unreachable, so that the fence did not
                              wait for it.
                            type: boolean
                          passedAt:
                            description: When the repair went on from it.
                            format: date-time
                            type: string
                          startedAt:
                            description: When the Job was asked for, from which the timeout runs.
                            format: date-time
                            type: string
                        required:
                        - at
                        - job
                        - jobState
                        - name
                        - startedAt
                        type: object
                      type: array
                    keptUntil:
                      description: >-
                        When the NodeSet is to delete it, if it is kept only for
                        `cleanup.keepFailedFor`.
                      format: date-time
                      type: string
                    longhornSince:
                      description: When the removal of Longhorn's own Node began. It is given five minutes.
                      format: date-time
                      type: string
                    machineKept:
                      description: Why the machine was left powered off rather than deleted.
                      type: string
                    memberRemovedAt:
                      description: When the node's etcd member was confirmed gone.
                      format: date-time
                      type: string
                    memberUnhealthySince:
                      description: Since when the node's etcd member has failed every probe.
                      format: date-time
                      type: string
                    powerOff:
                      description: The request to cut its power.
                      properties:
                        acceptedAt:
                          description: When the provider accepted. Until then the outcome is unknown.
                          format: date-time
                          type: string
                        after:
                          description: >-
                            The provider's latest power action before the call, by which a lost reply is
                            looked up.
                          type: string
                        requestedAt:
                          description: Written before the provider is called.
                          format: date-time
                          type: string
                      required:
                      - requestedAt
                      type: object
                    powerOn:
                      description: The request to restore the machine's power.
                      properties:
                        acceptedAt:
                          description: When the provider accepted. Until then the outcome is unknown.
                          format: date-time
                          type: string
                        after:
                          description: >-
                            The provider's latest power action before the call, by which a lost reply is
                            looked up.
                          type: string
                        requestedAt:
                          description: Written before the provider is called.
                          format: date-time
                          type: string
                      required:
                      - requestedAt
                      type: object
                    purgedAt:
                      description: When the node's OSDs were confirmed gone from Ceph.
                      format: date-time
                      type: string
                    reboot:
                      description: The request to reboot or reset the machine.
                      properties:
                        acceptedAt:
                          description: When the provider accepted. Until then the outcome is unknown.
                          format: date-time
                          type: string
                        after:
                          description: >-
                            The provider's latest power action before the call, by which a lost reply is
                            looked up.
                          type: string
                        requestedAt:
                          description: Written before the provider is called.
                          format: date-time
                          type: string
                      required:
                      - requestedAt
                      type: object
                    rebootKind:
                      description: "Soft: the operating system was asked to restart. Hard: the machine was reset. Pod: a pod on the node was to signal systemd."
                      enum:
                      - Soft
                      - Hard
                      - Pod
                      type: string
                    refusals:
                      description: >-
                        How often the provider has refused to change the machine's power, or failed at
                        it.
                      properties:
                        count:
                          description: How many there have been.
                          format: int32
                          minimum: 0.0
                          type: integer
                        firstAt:
                          description: When the first came.
                          format: date-time
                          type: string
                        lastAt:
                          description: When the latest came.
                          format: date-time
                          type: string
                        message:
                          description: What the provider said then.
                          type: string
                      required:
                      - count
                      - firstAt
                      - lastAt
                      - message
                      type: object
                    releasedAt:
                      description: >-
                        When the node's pods had been deleted, for their controllers to start them
                        elsewhere.
                      format: date-time
                      type: string
                    releasedEarlyAt:
                      description: >-
                        When they had been deleted under `health.poweredOffFor`, as the machine was off
                        or gone already.
                      format: date-time
                      type: string
                    retiredAt:
                      description: When the Node was gone and nothing of it was left to clean up.
                      format: date-time
                      type: string
                    returningPods:
                      description: >-
                        The pods that keep coming back to the cordoned node, by namespace and kind of
                        controller. They are left in place, as far as their budgets allow.
                      items:
                        type: string
                      type: array
                    startedAt:
                      description: When it began. Absent if it was skipped.
                      format: date-time
                      type: string
                    step:
                      description: The step.
                      enum:
                      - Drain
                      - Reboot
                      - PowerCycle
                      - Replace
                      - Remove
                      type: string
                    stoppingSince:
                      description: When its power was first to be cut.
                      format: date-time
                      type: string
                    surgeGivenUp:
                      description: >-
                        Whether the new pod was not Ready within the drain's `timeout`. No other surge
                        is tried then.
                      type: boolean
                    surgedAt:
                      description: >-
                        When a pod was last taken from its ReplicaSet, so that another is started
                        elsewhere.
                      format: date-time
                      type: string
                  required:
                  - step
                  type: object
                type: array
              conditions:
                description: "Succeeded is Unknown until the end, and says what the repair waits for. Stalled: a person is needed. Each stage of the running step, such as Drained or Fenced, has a condition too."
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
              controllers:
                description: What each controller waits for. The Succeeded condition sums them up.
                properties:
                  cleanup:
                    description: The controller that removes the node from etcd, kubeadm, Ceph and Kubernetes.
                    properties:
                      attempt:
                        description: >-
                          The index in `attempts` that this entry and the controller's conditions
                          describe.
                        format: int32
                        minimum: 0.0
                        type: integer
                      finalizing:
                        description: Whether it has seen the outcome, and only takes back what it did.
                        type: boolean
                      needsSlot:
                        description: >-
                          Whether it is about to act, and needs the repair to hold a `maxConcurrent` slot
                          for that.
                        type: boolean
                      waiting:
                        description: What the controller waits for, if it waits.
                        properties:
                          endsAt:
                            description: When a timer of the wait's own ends, such as `joinTimeout`.
                            format: date-time
                            type: string
                          for:
                            description: In a few words.
                            type: string
                          message:
                            description: Why, in full.
                            type: string
                          reason:
                            description: Why, in one word.
                            type: string
                          severity:
                            description: "Progress: work is under way. Blocked: something is in the way. Stalled: a person is needed."
                            enum:
                            - Progress
                            - Blocked
                            - Stalled
                            type: string
                        required:
                        - for
                        - message
                        - reason
                        - severity
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                  drain:
                    description: The controller that cordons and drains the node.
                    properties:
                      attempt:
                        description: >-
                          The index in `attempts` that this entry and the controller's conditions
                          describe.
                        format: int32
                        minimum: 0.0
                        type: integer
                      finalizing:
                        description: Whether it has seen the outcome, and only takes back what it did.
                        type: boolean
                      needsSlot:
                        description: >-
                          Whether it is about to act, and needs the repair to hold a `maxConcurrent` slot
                          for that.
                        type: boolean
                      waiting:
                        description: What the controller waits for, if it waits.
                        properties:
                          endsAt:
                            description: When a timer of the wait's own ends, such as `joinTimeout`.
                            format: date-time
                            type: string
                          for:
                            description: In a few words.
                            type: string
                          message:
                            description: Why, in full.
                            type: string
                          reason:
                            description: Why, in one word.
                            type: string
                          severity:
                            description: "Progress: work is under way. Blocked: something is in the way. Stalled: a person is needed."
                            enum:
                            - Progress
                            - Blocked
                            - Stalled
                            type: string
                        required:
                        - for
                        - message
                        - reason
                        - severity
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                  machine:
                    description: The controller that reboots, fences, launches and deletes machines.
                    properties:
                      attempt:
                        description: >-
                          The index in `attempts` that this entry and the controller's conditions
                          describe.
                        format: int32
                        minimum: 0.0
                        type: integer
                      finalizing:
                        description: Whether it has seen the outcome, and only takes back what it did.
                        type: boolean
                      needsSlot:
                        description: >-
                          Whether it is about to act, and needs the repair to hold a `maxConcurrent` slot
                          for that.
                        type: boolean
                      waiting:
                        description: What the controller waits for, if it waits.
                        properties:
                          endsAt:
                            description: When a timer of the wait's own ends, such as `joinTimeout`.
                            format: date-time
                            type: string
                          for:
                            description: In a few words.
                            type: string
                          message:
                            description: Why, in full.
                            type: string
                          reason:
                            description: Why, in one word.
                            type: string
                          severity:
                            description: "Progress: work is under way. Blocked: something is in the way. Stalled: a person is needed."
                            enum:
                            - Progress
                            - Blocked
                            - Stalled
                            type: string
                        required:
                        - for
                        - message
                        - reason
                        - severity
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                type: object
              decision:
                description: "Committed: the repair will finish, even if deleted. Cancelled: it takes back what it did. Written once."
                enum:
                - Committed
                - Cancelled
                type: string
              finishedAt:
                description: When the repair reached a final phase.
                format: date-time
                type: string
              group:
                description: The machine's group, where the provider has groups.
                properties:
                  asked:
                    description: >-
                      Whether it has ever asked the group to give the machine up. After that,
                      `desired` is not read from the group again.
                    type: boolean
                  desired:
                    description: >-
                      The group's size before the repair changed it, less the members that other
                      repairs have since retired.
                    format: int32
                    minimum: 0.0
                    type: integer
                  grew:
                    description: Whether the repair has ever asked the group to grow.
                    type: boolean
                  growth:
                    description: The request to grow the group by one, until its new member has been claimed.
                    properties:
                      acceptedAt:
                        description: When the provider accepted. Until then the outcome is unknown.
                        format: date-time
                        type: string
                      after:
                        description: >-
                          The provider's latest power action before the call, by which a lost reply is
                          looked up.
                        type: string
                      requestedAt:
                        description: Written before the provider is called.
                        format: date-time
                        type: string
                    required:
                    - requestedAt
                    type: object
                  id:
                    description: The group. Empty if the machine had already left it.
                    type: string
                  leftAt:
                    description: When the group no longer listed the machine.
                    format: date-time
                    type: string
                  members:
                    description: The group's members at that time, so that a new one can be told from them.
                    items:
                      type: string
                    type: array
                  removal:
                    description: The request to take the machine out of the group.
                    properties:
                      acceptedAt:
                        description: When the provider accepted. Until then the outcome is unknown.
                        format: date-time
                        type: string
                      after:
                        description: >-
                          The provider's latest power action before the call, by which a lost reply is
                          looked up.
                        type: string
                      requestedAt:
                        description: Written before the provider is called.
                        format: date-time
                        type: string
                    required:
                    - requestedAt
                    type: object
                type: object
              launches:
                description: The machines launched to replace the node, oldest first; at most the last 20.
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
              lease:
                description: The kubelet's Lease as last read, to tell whether it is still being renewed.
                properties:
                  renewTime:
                    description: The Lease's `renewTime`. Absent if there was no Lease.
                    format: date-time
                    type: string
                  seenAt:
                    description: When the operator first saw that value.
                    format: date-time
                    type: string
                required:
                - seenAt
                type: object
              nodeSet:
                description: The NodeSet that the node belongs to.
                type: string
              nodeWasUnhealthy:
                description: >-
                  Whether the node was unhealthy before the repair began. Such a repair goes
                  first.
                type: boolean
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              obstacles:
                description: The first ten things that have held the repair back, oldest first.
                items:
                  properties:
                    for:
                      description: What the repair waited for, in a few words.
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    since:
                      description: When it first did.
                      format: date-time
                      type: string
                  required:
                  - for
                  - reason
                  - since
                  type: object
                type: array
              outcome:
                description: How the repair ends, once that is settled.
                properties:
                  message:
                    description: Why, in full.
                    type: string
                  phase:
                    description: >-
                      The final phase, which follows once the controllers have taken back what they
                      did.
                    enum:
                    - Pending
                    - Planned
                    - Draining
                    - Drained
                    - Rebooting
                    - Fencing
                    - Replacing
                    - CleaningUp
                    - Succeeded
                    - Failed
                    - Cancelled
                    type: string
                  reason:
                    description: Why, in one word.
                    type: string
                required:
                - message
                - phase
                - reason
                type: object
                x-kubernetes-map-type: atomic
              phase:
                description: Where the repair stands. Succeeded, Failed and Cancelled are final.
                enum:
                - Pending
                - Planned
                - Draining
                - Drained
                - Rebooting
                - Fencing
                - Replacing
                - CleaningUp
                - Succeeded
                - Failed
                - Cancelled
                type: string
              plan:
                description: "For a dry run: what would be done, to what."
                items:
                  type: string
                type: array
              policy:
                description: The NodeSet's settings, copied so that the repair can end without it.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              queuedFor:
                description: Which kind of slot the repair is queuing for.
                enum:
                - Live
                - Unreachable
                type: string
              rebootPod:
                description: The pod that was to reboot the node from inside.
                properties:
                  deleted:
                    description: Whether it has been deleted again.
                    type: boolean
                  failedAt:
                    description: When the repair stopped waiting for it to run.
                    format: date-time
                    type: string
                  message:
                    description: Why it did not run.
                    type: string
                  name:
                    description: Its name, in the namespace that `--reboot-namespace` gives.
                    type: string
                type: object
              releasedAt:
                description: >-
                  When a Failed repair stopped holding its node, which had recovered, gone or
                  been taken over.
                format: date-time
                type: string
              shelter:
                description: >-
                  The request that keeps the machine's group from replacing it during a reboot,
                  until it is taken back.
                properties:
                  acceptedAt:
                    description: When the provider accepted. Until then the outcome is unknown.
                    format: date-time
                    type: string
                  after:
                    description: >-
                      The provider's latest power action before the call, by which a lost reply is
                      looked up.
                    type: string
                  requestedAt:
                    description: Written before the provider is called.
                    format: date-time
                    type: string
                required:
                - requestedAt
                type: object
              slot:
                description: Which of the set's `maxConcurrent` slots the repair holds.
                enum:
                - Live
                - Unreachable
                type: string
              stallsAt:
                description: When the repair is Stalled, if it has made no progress by then.
                format: date-time
                type: string
              step:
                description: The step that is running, is next, or ended the repair.
                enum:
                - Drain
                - Reboot
                - PowerCycle
                - Replace
                - Remove
                type: string
              steps:
                description: >-
                  The steps tried and still to try. Unless the repair names its own, they follow
                  the NodeSet's until it commits.
                items:
                  enum:
                  - Drain
                  - Reboot
                  - PowerCycle
                  - Replace
                  - Remove
                  type: string
                type: array
              surplus:
                description: Whether the repair takes back an unwanted new machine, which no limit delays.
                type: boolean
              target:
                description: The node's identity, which is what every action names.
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
              waitingFor:
                description: >-
                  What the repair waits for, in a few words. The Succeeded condition has the
                  whole story.
                type: string
              waitingSince:
                description: >-
                  When the present wait began to count towards `stallsAt`. A timer of its own
                  puts that off.
                format: date-time
                type: string
            type: object
        title: NodeRepair
        type: object
    served: true
    storage: true
    subresources:
      status: {}
