package fleet

import (
	"crypto/tls"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/app/program"
)

// rereadAfter is how soon a certificate that has been renewed on disk is taken up.
const rereadAfter = time.Second

// serverTLS is nil if no certificate is named.
func serverTLS(certificateFile, keyFile string, logger *zap.Logger) (*tls.Config, error) {
	if certificateFile == "" && keyFile == "" {
		return nil, nil
	}
	current, err := tls.LoadX509KeyPair(certificateFile, keyFile)
	if err != nil {
		return nil, program.Usagef("--tls-cert and --tls-key must name a certificate and its key, in PEM: %w", err)
	}
	var mu sync.Mutex
	read := time.Now()
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(read) > rereadAfter {
			read = time.Now()
			if renewed, err := tls.LoadX509KeyPair(certificateFile, keyFile); err == nil {
				current = renewed
			} else {
				logger.Warn("the certificate's files cannot be read, so the last good one is served", zap.Error(err))
			}
		}
		return new(current), nil
	}}, nil
}
