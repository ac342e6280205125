# Finds an uploaded report by its checksum. The executor sends the `sha256` of the whole content, in
# base64, as metadata. The server's own checksum is better evidence, where it has one of the whole:
# that of a multipart upload is made of its parts' checksums, and ends in their number, as in `-3`.
#
# The access key needs s3:GetObject and s3:ListBucket. If the bucket uses SSE-KMS, it also needs
# kms:Decrypt on the KMS key, or Amazon refuses to give a checksum.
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
      args.sha256 == (
        has(record.checksums.sha256) && !record.checksums.sha256.contains('-')
          && !(has(record.checksums.type) && record.checksums.type == 'COMPOSITE')
        ? record.checksums.sha256 : record.metadata.sha256)
    result: "{'key': record.key, 'size': record.size}"
