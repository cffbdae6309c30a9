package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"sync"
	"time"
)

// Identity is a certificate for 127.0.0.1 that serves a server and a client alike. The texts are in PEM.
type Identity struct {
	Authority, Certificate, Key string
	Pair                        tls.Certificate
}

// TLSIdentity gives the one that all test servers have, and accept.
var TLSIdentity = sync.OnceValue(func() Identity {
	authority, authorityKey := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Millrace tests"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil, nil)
	leaf, key := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: BrokerUser}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, authority, authorityKey)
	text := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return Identity{
		Authority: text("CERTIFICATE", authority.Raw), Certificate: text("CERTIFICATE", leaf.Raw), Key: text("PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(key))),
		Pair: tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, Leaf: leaf},
	}
})

// issue makes a certificate that signs itself if it has no issuer.
func issue(template, issuer *x509.Certificate, issuerKey *ecdsa.PrivateKey) (*x509.Certificate, *ecdsa.PrivateKey) {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	if issuer == nil {
		issuer, issuerKey = template, key
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	return Must(x509.ParseCertificate(Must(x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)))), key
}
