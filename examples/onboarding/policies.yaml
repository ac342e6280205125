apiVersion: kubeffect.io/v1alpha1
kind: EffectPolicy
metadata:
  name: accounts
spec:
  actions: [account.create]
  record: [employee, name, role]
  rules:
    - {when: "args.role == 'admin'", decision: Deny}
    - {decision: Allow}
  verification: {verifier: accounts}
---
apiVersion: kubeffect.io/v1alpha1
kind: EffectPolicy
metadata:
  name: welcomes
spec:
  actions: [mail.welcome]
  record: [employee, address]
  verification: {verifier: welcomes}
---
apiVersion: kubeffect.io/v1alpha1
kind: EffectPolicy
metadata:
  name: closures
spec:
  actions: [account.close]
  record: [employee]
  verification: {verifier: closures}
---
apiVersion: kubeffect.io/v1alpha1
kind: EffectVerifier
metadata:
  name: accounts
spec:
  strength: IndependentSession
  http:
    url: "http://127.0.0.1:8642/accounts?employee={employee}"
    records: body.data
    complete: status == 200  # This service never pages.
    match: record.name == args.name && record.role == args.role
    result: record.employee
---
apiVersion: kubeffect.io/v1alpha1
kind: EffectVerifier
metadata:
  name: welcomes
spec:
  strength: IndependentSession
  http:
    url: "http://127.0.0.1:8642/welcomes?employee={employee}"
    records: body.data
    complete: status == 200  # This service never pages.
    match: record.address == args.address
    result: record.employee
---
apiVersion: kubeffect.io/v1alpha1
kind: EffectVerifier
metadata:
  name: closures
spec:
  strength: IndependentSession
  http:
    url: "http://127.0.0.1:8642/closures?employee={employee}"
    records: body.data
    complete: status == 200  # This service never pages.
    match: record.employee == args.employee
    result: record.employee
