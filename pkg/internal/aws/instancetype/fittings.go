package instancetype

import (
	"cmp"

	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	"github.com/berth-autoscaler/berth/pkg/catalog"
	"github.com/berth-autoscaler/berth/pkg/internal/aws/awsapi"
)

// publicAddressPrice is by the hour.
const publicAddressPrice = 0.005

// diskPrices are those of us-east-1, in dollars a month: for a GiB, and for an IOPS and a MiB/s beyond those included.
var diskPrices = map[string]struct{ gib, iops, freeIOPS, throughput, freeThroughput float64 }{
	"gp3": {0.08, 0.005, 3000, 0.04, 125}, "gp2": {gib: 0.10}, "io1": {gib: 0.125, iops: 0.065},
	"io2": {gib: 0.125, iops: 0.065}, "st1": {gib: 0.045}, "sc1": {gib: 0.015}, "standard": {gib: 0.05},
}

// FittingsPrice estimates what a node of the class costs by the hour beyond its instance: its disks, and its public
// address if the class asks for one.
func FittingsPrice(class *awsv1.EC2NodeClass, region string) (price float64) {
	for _, disk := range Disks(class) {
		ebs := lo.FromPtr(disk.EBS)
		rates := diskPrices[cmp.Or(lo.FromPtr(ebs.VolumeType), "gp2")]
		size := lo.FromPtr(ebs.VolumeSize)
		price += (rates.gib*float64(size.Value())/(1<<30) +
			rates.iops*max(0, float64(lo.FromPtr(ebs.IOPS))-rates.freeIOPS) +
			rates.throughput*max(0, float64(lo.FromPtr(ebs.Throughput))-rates.freeThroughput)) / catalog.HoursPerMonth
	}
	if lo.FromPtr(class.Spec.AssociatePublicIPAddress) {
		price += publicAddressPrice
	}
	return awsapi.InLocalCurrency(price, region)
}
