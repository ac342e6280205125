# Finds an uploaded report by its checksum. The executor sends `sha256`, in base64, as the upload's
# ChecksumSHA256. It sends it as metadata too, for servers that do not give checksums back.
#
# A retry writes the same content under the same key, so a window is safe here. Leave it out if an
# upload starts other work, or if something moves or deletes the objects.
#
#   kubectl create secret generic reports --from-literal=id=... --from-literal=secret=...
apiVersion: kubeffect.io/v1alpha1
kind: EffectPolicy
metadata:
  name: reports
spec:
  actions: [report.upload]
  record: [month, sha256]
  verification: {verifier: reports}
---
apiVersion: kubeffect.io/v1alpha1
kind: EffectVerifier
metadata:
  name: reports
spec:
  strength: IndependentSystem
  absenceIsFinalAfter: 1h
  s3:
    endpoint: https://s3.example.com
    bucket: reports
    key: "monthly/{month}.csv"
    accessKeyId: {secretKeyRef: {name: reports, key: id}}
    secretAccessKey: {secretKeyRef: {name: reports, key: secret}}
    match: >-
      args.sha256 == (has(record.checksums.sha256) ? record.checksums.sha256 : record.metadata.sha256)
    result: "{'key': record.key, 'size': record.size}"
