# -- Annotations added to every definition.
additionalAnnotations: {}
# -- Also define ProvisioningRequest. Leave it off if Cluster Autoscaler's definition is in the cluster.
provisioningRequests: false
