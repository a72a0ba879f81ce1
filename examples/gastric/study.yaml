# Gastric cancer (GC) against primary gastric lymphoma (PGL), as in Liu and Cui,
# Front. Hum. Neurosci. 2022, doi 10.3389/fnhum.2022.1040536.
# Set each `root` to your data directory, and replace the manifests' placeholder rows.
name: gastric
preset: paper

target:
  manifest: venous.csv
  root: /data/gastric-ct
  positive: GC
  negative: PGL
  series: venous                # part of the series' description; a `series` column overrides it
  clinical: [age, sex]
  exclusion_reasons: [no venous phase]  # the `exclude` texts that the report may show
  ct: {window: [40, 400], margin_mm: 10}

sources:
  gastric_slides:
    manifest: mars.csv
    root: /data/mars
    positive: cancer
    negative: normal
  lung_slides:
    manifest: tcga.csv
    root: /data/tcga
    positive: LUAD
    negative: LUSC
    slides: {tile_um: 128, max_tiles: 200}
  arterial_ct:                  # the target's patients: held-out ones are removed automatically
    manifest: arterial.csv
    root: /data/gastric-ct
    positive: GC
    negative: PGL
    series: arterial
    ct: {window: [40, 400], margin_mm: 10}
