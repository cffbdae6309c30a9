package cli

import (
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/storage/s3volume"
)

// s3VolumeCommand is run by the chart and by Compose, and not by people.
func (a *app) s3VolumeCommand() *cobra.Command {
	volume := s3volume.Volume{Log: a.stderr}
	c := a.command("prepare-s3-volume <folder> <bucket>", "Prepare the bundled S3 server's folder, and import MinIO's objects",
		"millrace prepare-s3-volume /data/_versitygw millrace --minio /data/drive", cobra.ExactArgs(2), func(args []string) error {
			volume.Gateway, volume.Bucket = args[0], args[1]
			return volume.Prepare(a.ctx)
		})
	c.Hidden = true
	c.Flags().StringVar(&volume.MinIO, "minio", "", "the drive that MinIO served")
	return c
}
