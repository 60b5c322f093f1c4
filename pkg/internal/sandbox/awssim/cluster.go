package awssim

import (
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/sts"
)

func (s *Sim) describeCluster(req request) (any, error) {
	name := strings.TrimPrefix(req.path, "/clusters/")
	if err := s.require(name == s.cfg.ClusterName, "eks", "DescribeCluster", "the cluster is "+name); err != nil {
		return nil, err
	}
	if name != s.cfg.ClusterName {
		return nil, fail("ResourceNotFoundException", "No cluster found for name: %s.", name)
	}
	network := object{"ipFamily": "ipv4", "serviceIpv4Cidr": s.cfg.ServiceCIDR}
	if strings.Contains(s.cfg.ServiceCIDR, ":") {
		network = object{"ipFamily": "ipv6", "serviceIpv6Cidr": s.cfg.ServiceCIDR}
	}
	return object{"cluster": object{
		"name": name, "arn": s.arn("eks", "cluster/"+name), "status": "ACTIVE",
		"version": s.cfg.KubernetesVersion, "endpoint": s.cfg.ClusterEndpoint,
		"certificateAuthority":    object{"data": s.cfg.ClusterCA},
		"kubernetesNetworkConfig": network,
		"resourcesVpcConfig":      object{"vpcId": clusterVPC},
	}}, nil
}

func (s *Sim) getCallerIdentity(*sts.GetCallerIdentityInput) (*sts.GetCallerIdentityOutput, error) {
	return &sts.GetCallerIdentityOutput{Account: new(AccountID), Arn: new(s.callerARN()), UserId: new("AROASIMULATED:controller")}, nil
}
