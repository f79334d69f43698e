# For "promtool test rules". Each case has a node that must alert, and others that must not.
rule_files: [../../packaging/helm/whorl/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a fault alerts once it has lasted, and stops when it ends
    interval: 1m
    input_series:
      - {series: 'up{job="whorl", instance="bad"}', values: 1x30}
      - {series: 'up{job="whorl", instance="off"}', values: 0x20 1x9}
      - {series: 'up{job="whorl", instance="restarted"}', values: 1 0x2 1x26}
      - {series: 'up{job="other", instance="off"}', values: 0x30}
      - {series: 'whorl_condition_state{instance="bad", condition="GPU", state="failing"}', values: 1x20 0x9}
      - {series: 'whorl_condition_state{instance="good", condition="GPU", state="failing"}', values: 0x30}
      - {series: 'whorl_condition_state{instance="good", condition="GPU", state="passing"}', values: 1x30}
      - {series: 'whorl_condition_action{instance="bad", condition="GPU", action="capped"}', values: 1x20 0x9}
      - {series: 'whorl_condition_action{instance="bad", condition="Disk", action="pending"}', values: 1x20 0x9}
      - {series: 'whorl_condition_action{instance="good", condition="GPU", action="applied"}', values: 1x30}
      - {series: 'whorl_condition_action{instance="good", condition="Disk", action="silenced"}', values: 1x30}
      - {series: 'whorl_fingerprinter_state{instance="bad", fingerprinter="gpu", state="stale"}', values: 1x20 0x9}
      - {series: 'whorl_fingerprinter_state{instance="good", fingerprinter="gpu", state="absent"}', values: 1x30}
      - {series: 'whorl_publisher_state{instance="bad", publisher="nomad", state="failing"}', values: 1x20 0x9}
      - {series: 'whorl_publisher_state{instance="good", publisher="nomad", state="ok"}', values: 1x30}
      - {series: 'whorl_last_reload_successful{instance="bad"}', values: 0x20 1x9}
      - {series: 'whorl_package_state{instance="bad", package="p", state="erroring"}', values: 1x20 0x9}
      - {series: 'whorl_package_state{instance="good", package="p", state="complete"}', values: 1x30}
      - {series: 'whorl_facts_omitted{instance="bad", reason="too_many"}', values: 7x20 0x9}
    promql_expr_test:
      - {eval_time: 4m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 20m
        expr: count by (alertname, instance, severity) (ALERTS{alertstate="firing"})
        exp_samples:
          - {value: 1, labels: '{alertname="WhorlAgentSilent", instance="off", severity="critical"}'}
          - {value: 1, labels: '{alertname="WhorlConditionFailing", instance="bad", severity="warning"}'}
          - {value: 2, labels: '{alertname="WhorlActionCappedOrPending", instance="bad", severity="critical"}'}
          - {value: 1, labels: '{alertname="WhorlSourceStale", instance="bad", severity="warning"}'}
          - {value: 1, labels: '{alertname="WhorlPublisherFailing", instance="bad", severity="warning"}'}
          - {value: 1, labels: '{alertname="WhorlConfigRefused", instance="bad", severity="warning"}'}
          - {value: 1, labels: '{alertname="WhorlRolloutStepFailing", instance="bad", severity="warning"}'}
          - {value: 1, labels: '{alertname="WhorlFactsOmitted", instance="bad", severity="info"}'}
      - {eval_time: 22m, expr: ALERTS, exp_samples: []}

  - name: a stage that lasts is stuck, and a node that goes from stage to stage is not
    interval: 1m
    input_series:
      - {series: 'up{job="whorl", instance="stuck"}', values: 1x130}
      - {series: 'whorl_package_state{instance="stuck", package="p", state="in_progress"}', values: 1x130}
      - {series: 'whorl_package_info{instance="stuck", package="p", version="1.0.0", stage="apply"}', values: 1x130}
      - {series: 'whorl_package_state{instance="slow", package="p", state="in_progress"}', values: 1x130}
      - {series: 'whorl_package_info{instance="slow", package="p", version="1.0.0", stage="apply"}', values: 1x69 stale}
      - {series: 'whorl_package_info{instance="slow", package="p", version="1.0.0", stage="config"}', values: _x70 1x60}
      - {series: 'whorl_package_state{instance="done", package="p", state="in_progress"}', values: 0x130}
      - {series: 'whorl_package_info{instance="done", package="p", version="1.0.0", stage="config"}', values: 1x130}
    promql_expr_test:
      - {eval_time: 119m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 125m
        expr: count by (alertname, instance, stage) (ALERTS{alertstate="firing"})
        exp_samples:
          - {value: 1, labels: '{alertname="WhorlRolloutStepStuck", instance="stuck", stage="apply"}'}

  - name: waiting alerts once for a package, and only while no node works on it
    interval: 1m
    input_series:
      - {series: 'up{job="whorl", instance="a"}', values: 1x70}
      - {series: 'whorl_package_state{instance="a", package="paused", state="waiting"}', values: 1x70}
      - {series: 'whorl_package_state{instance="b", package="paused", state="waiting"}', values: 1x70}
      - {series: 'whorl_package_state{instance="c", package="paused", state="complete"}', values: 1x70}
      - {series: 'whorl_package_state{instance="a", package="slow", state="waiting"}', values: 1x70}
      - {series: 'whorl_package_state{instance="b", package="slow", state="in_progress"}', values: 1x70}
      - {series: 'whorl_package_state{instance="a", package="quick", state="waiting"}', values: 1x70}
      - {series: 'whorl_package_state{instance="b", package="quick", state="complete"}', values: 0x30 1x39}
    promql_expr_test:
      - {eval_time: 59m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 65m
        expr: count by (alertname, package) (ALERTS{alertstate="firing"})
        exp_samples:
          - {value: 1, labels: '{alertname="WhorlRolloutWaiting", package="paused"}'}

  - name: a job of another name is noticed
    interval: 1m
    input_series:
      - {series: 'up{job="agents", instance="a"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: WhorlNoAgents, exp_alerts: []}
      - eval_time: 16m
        alertname: WhorlNoAgents
        exp_alerts:
          - exp_labels: {job: whorl, severity: warning}
            exp_annotations:
              summary: Prometheus has no target in the job "whorl".
              description: A silent agent would go unnoticed. Name the scrape job "whorl", and check its service discovery.
