apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderepairtemplates.noderepair.dev
spec:
  group: noderepair.dev
  names:
    categories:
    - noderepair-all
    kind: NodeRepairTemplate
    plural: noderepairtemplates
    shortNames:
    - nrept
    singular: noderepairtemplate
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A NodeRepairTemplate lets an outside health checker open NodeRepairs. The node
          must belong to an Active NodeSet, whose provider and limits they use.
        properties:
          spec:
            description: What Node Health Check makes its NodeRepairs from.
            properties:
              template:
                default:
                  spec:
                    dryRun: false
                    trigger: External
                description: The NodeRepair to make.
                properties:
                  spec:
                    default:
                      dryRun: false
                      trigger: External
                    description: Copied into each NodeRepair as its spec.
                    properties:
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
                        description: The repairs only plan, and touch nothing.
                        type: boolean
                      steps:
                        description: "Steps to try in order: Drain, Reboot, PowerCycle, Replace or Remove. Defaults to the NodeSet's."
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
                        default: External
                        description: >-
                          Always External, so that the repairs obey the breaker, the hourly cap and the
                          set's mode.
                        enum:
                        - External
                        type: string
                    type: object
                type: object
            type: object
        required:
        - spec
        title: NodeRepairTemplate
        type: object
    served: true
    storage: true
