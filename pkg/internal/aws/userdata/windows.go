package userdata

import "strings"

// powershell puts the user's lines first, in the one block that EC2Launch runs.
func (b bootstrap) powershell() string {
	custom := strings.TrimSpace(strings.NewReplacer("<powershell>", "", "</powershell>", "").Replace(b.custom))
	if custom != "" {
		custom += "\n"
	}
	command := `& "$env:ProgramFiles\Amazon\EKS\Start-EKSBootstrap.ps1"`
	add := func(parameter, value string) { command += " -" + parameter + " " + powershellQuote(value) }
	add("EKSClusterName", b.cluster.Name)
	add("APIServerEndpoint", b.cluster.Endpoint)
	add("Base64ClusterCA", b.cluster.CABundle)
	add("KubeletExtraArgs", b.kubeletFlags())
	if len(b.kubelet.ClusterDNS) > 0 {
		add("DNSClusterIP", b.kubelet.ClusterDNS[0])
	}
	return "<powershell>\n" + custom + command + "\n</powershell>\n"
}

// PowerShell takes typographic quotes for plain ones.
var powershellEscapes = strings.NewReplacer("'", "''", "‘", "‘‘", "’", "’’", "‚", "‚‚", "‛", "‛‛")

func powershellQuote(text string) string { return "'" + powershellEscapes.Replace(text) + "'" }
