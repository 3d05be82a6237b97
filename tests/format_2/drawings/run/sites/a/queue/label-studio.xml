<View>
  <Image name="shown" value="$image" />
  <BrushLabels name="label" toName="shown">
    <Label value="lesion" />
  </BrushLabels>
</View>
