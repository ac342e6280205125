apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [access.yaml, policy.yaml, job.yaml]
# The proxy reads its file once. The name gets a hash, so an edit changes the pod's template.
# A Deployment then rolls. A Job's template cannot change, so delete the Job first.
configMapGenerator:
  - {name: stripe-proxy, files: [proxy.yaml]}
