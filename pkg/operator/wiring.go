package operator

import (
	"context"
	"errors"
)

// wire adds every control loop. Each concern has a file of its own.
func (p *process) wire(ctx context.Context) error {
	if err := p.connectAWS(ctx); err != nil {
		return err
	}
	if p.Options.Shadow {
		return p.wireShadow(ctx)
	}
	return errors.Join(
		p.always("loglevel", logLevelInterval, p.followLogLevel),
		p.wireAWS(),
		p.wireProvisioning(ctx),
		p.wireClaims(),
		p.wireSteering(ctx),
		p.wireDisruption(),
		p.wireVolumes(),
		p.wireObserver(),
	)
}
