# The least that `imgbuild matrix test --on kubernetes` needs. Bind it to the account of your CI:
#   kubectl apply --namespace gpu-ci --filename kubernetes-role.yml
#   kubectl create rolebinding imgbuild --namespace gpu-ci --role imgbuild --serviceaccount gpu-ci:ci
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: imgbuild
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
