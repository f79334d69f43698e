package nvidia

import "slices"

type smiFabric struct {
	State   string    `xml:"state"`
	Status  string    `xml:"status"`
	Cluster string    `xml:"clusterUuid"`
	Clique  string    `xml:"cliqueId"`
	Health  smiHealth `xml:"health"`
}

type smiHealth struct {
	Summary           string `xml:"summary"`
	Bandwidth         string `xml:"bandwidth"`
	RouteRecovery     string `xml:"route_recovery_in_progress"`
	RouteUnhealthy    string `xml:"route_unhealthy"`
	TimeoutRecovery   string `xml:"access_timeout_recovery"`
	Misconfiguration  string `xml:"incorrect_configuration"`
	PartitionAssigned string `xml:"partition_assigned"`
}

func (d *smiDevice) readFabric(f smiFabric) {
	text, status := smiStatus(f.State, oneOf(string(FabricNotStarted), string(FabricInProgress), string(FabricCompleted)))
	if !d.fabricAnswered(status, smiCause(text, status)) {
		return
	}
	if state := FabricState(snakeCase(text)); state != FabricCompleted {
		d.gpu.Fabric = Fabric{State: state}
		return
	}
	// The status is the result of joining, so an error here is the GPU's answer.
	switch text, status := smiStatus(f.Status, oneOf("success")); status {
	case queryAnswered:
	case queryUnsupported:
		d.fabricAnswered(queryFailed, "its state is completed, but it has no status")
		return
	default:
		d.gpu.Fabric = Fabric{State: FabricFailed, Failure: text}
		return
	}

	cluster, clusterStatus := smiStatus(f.Cluster, isClusterUUID)
	clique, cliqueStatus := smiStatus(f.Clique, isNumber)
	d.gpu.Fabric = Fabric{State: FabricCompleted}
	d.readFabricHealth(f.Health)
	// Old drivers print neither field.
	hasCluster := d.fabricAnswered(clusterStatus, smiCause(cluster, clusterStatus))
	if d.fabricAnswered(cliqueStatus, smiCause(clique, cliqueStatus)) && hasCluster {
		d.gpu.Fabric.Clique = cliqueName(snakeCase(cluster), clique)
	}
}

func (d *smiDevice) readFabricHealth(h smiHealth) {
	summary, status := smiStatus(h.Summary, oneOf(string(FabricHealthy), string(FabricLimited), string(FabricUnhealthy)))
	if status == queryAnswered {
		d.gpu.Fabric.Health = FabricHealth(snakeCase(summary))
		return
	}
	if status != queryUnsupported {
		d.gpu.Fabric.HealthError = summary
	}
	// With no summary, the details can show a fault but cannot rule one out. The field
	// incorrect_configuration names the mistake, so any text but these is one.
	_, misconfigured := smiStatus(h.Misconfiguration, func(text string) bool {
		return !oneOf("none", "false", "unknown_error", "timeout")(text)
	})
	switch {
	case slices.ContainsFunc([]string{h.RouteRecovery, h.RouteUnhealthy, h.TimeoutRecovery}, oneOf("true")),
		snakeCase(h.PartitionAssigned) == "false", misconfigured == queryAnswered:
		d.gpu.Fabric.Health = FabricUnhealthy
	case snakeCase(h.Bandwidth) == "degraded":
		d.gpu.Fabric.Health = FabricLimited
	}
}
