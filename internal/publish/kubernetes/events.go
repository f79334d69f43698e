package kubernetes

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

const (
	normalEvent  = "Normal"
	warningEvent = "Warning"
)

type event struct {
	Metadata struct {
		Name string `json:"name"`
	} `json:"metadata"`
	InvolvedObject struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Name       string `json:"name"`
		UID        string `json:"uid"`
	} `json:"involvedObject"`
	Source struct {
		Component string `json:"component"`
		Host      string `json:"host"`
	} `json:"source"`
	Type           string    `json:"type"`
	Reason         string    `json:"reason"`
	Message        string    `json:"message"`
	Count          int       `json:"count"`
	FirstTimestamp time.Time `json:"firstTimestamp"`
	LastTimestamp  time.Time `json:"lastTimestamp"`
}

// postEvent writes to the namespace default, where "kubectl describe node" looks.
func (c *nodeClient) postEvent(ctx context.Context, node *nodeObject, eventType, reason, message string) error {
	now := time.Now().UTC()
	e := event{Type: eventType, Reason: reason, Message: message, Count: 1, FirstTimestamp: now, LastTimestamp: now}
	e.Metadata.Name = fmt.Sprintf("%.200s.%x", c.name, now.UnixNano())
	e.InvolvedObject.APIVersion, e.InvolvedObject.Kind = "v1", "Node"
	e.InvolvedObject.Name, e.InvolvedObject.UID = c.name, node.Metadata.UID
	e.Source.Component, e.Source.Host = fieldManager, c.name
	_, err := sendObject(ctx, &c.apiClient, request{
		method: http.MethodPost, path: "api/v1/namespaces/default/events",
		right: `the verb "create" on "events" in the namespace "default"`,
	}, e)
	return err
}
