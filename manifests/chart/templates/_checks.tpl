{{/* What the schema cannot check. Each prints nothing, or fails. */}}

{{/* The kubelet could not dial a longer one. These are the shortest names, as plugin/kubelet/socket_paths.c makes them: (list . $overlap) */}}
{{- define "nicdra.checkSocketPath" -}}
{{- $values := (first .).Values }}
{{- $service := printf "%s/plugins/%s/dra%s.sock" $values.paths.kubelet $values.driverName (ternary "-00000000" "" (not (empty (last .)))) }}
{{- $registration := printf "%s/plugins_registry/00000000.sock" $values.paths.kubelet }}
{{- if gt (len $registration) 107 }}
{{- fail (printf "paths.kubelet makes a socket path of %d bytes, and the limit is 107" (len $registration)) }}
{{- else if gt (len $service) 107 }}
{{- fail (printf "paths.kubelet and driverName make a socket path of %d bytes, and the limit is 107%s" (len $service) (ternary ": set update.overlap=false, which makes it 9 shorter" "" (not (empty (last .))))) }}
{{- end }}
{{- end }}

{{/* An upgrade that ends the daemons' privilege also ends the attribute odp, unless a rule sets it. */}}
{{- define "nicdra.checkOdp" -}}
{{- $stays := .Values.privileged }}
{{- range (.Values.nodeConfig).attributes }}
{{- $stays = or $stays (hasKey (.set | default dict) "odp") }}
{{- end }}
{{- $daemons := lookup "apps/v1" "DaemonSet" .Release.Namespace .Release.Name }}
{{- $container := dig "spec" "template" "spec" "containers" (list dict) $daemons | first }}
{{- if and (not $stays) (dig "securityContext" "privileged" false $container) }}
{{- $kinds := list "ResourceClassParameters" "ResourceClaimParameters" }}
{{- if include "nicdra.since" (list . "1.31") }}
{{- $kinds = list "DeviceClass" "ResourceClaimTemplate" "ResourceClaim" }}
{{- end }}
{{- range $kind := $kinds }}
{{- range (lookup (include "nicdra.resourceApi" $) $kind "" "").items }}
{{- $text := omit . "metadata" "status" | toJson }}
{{- $uses := regexFindAll `"(expression|selector|matchAttribute|distinctAttribute)":"(\\.|[^"\\])*"` $text -1 | join " " }}
{{- if and (contains $.Values.driverName $text) (regexMatch `[.?/']odp\b|\\"odp\\"` $uses) }}
{{- $name := compact (list .metadata.namespace .metadata.name) | join "/" }}
{{- fail (printf "%s %s selects on the attribute odp, which only a privileged daemon can find out: set privileged=true, or set odp in nodeConfig.attributes" $kind $name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
