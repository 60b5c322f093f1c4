{{- range $path, $_ := .Files.Glob "files/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if or $.Values.provisioningRequests (ne $crd.spec.names.kind "ProvisioningRequest") }}
{{- /* Deleting a definition deletes its objects, and with the NodeClaims go their instances. */}}
{{- $annotations := merge (dict "helm.sh/resource-policy" "keep") $.Values.additionalAnnotations ($crd.metadata.annotations | default dict) }}
{{- $_ := set $crd.metadata "annotations" $annotations }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
