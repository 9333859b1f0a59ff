# Stands in for OpenShift's default constraint in every restricted namespace: a pod gets the first id of a range as its
# user and fsGroup, with group 0, and is refused if it names another. The chart detects OpenShift by the CRD's group.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: securitycontextconstraints.security.openshift.io}
spec:
  group: security.openshift.io
  scope: Cluster
  names: {plural: securitycontextconstraints, kind: SecurityContextConstraints}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: user-range}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {pod-security.kubernetes.io/enforce: restricted}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  matchConditions: [{name: names-no-user, expression: "!has(object.spec.securityContext.runAsUser)"}]
  reinvocationPolicy: Never
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >
          [JSONPatch{op: "add", path: "/spec/securityContext/runAsUser", value: 1000680000},
           JSONPatch{op: "add", path: "/spec/securityContext/fsGroup", value: 1000680000}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: user-range}
spec: {policyName: user-range}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: user-range}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {pod-security.kubernetes.io/enforce: restricted}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  validations:
    - message: the user must be in the range 1000680000/10000
      expression: object.spec.securityContext.runAsUser / 10000 == 100068
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: user-range}
spec: {policyName: user-range, validationActions: [Deny]}
