<View>
  <Text name="shown" value="$sample" />
  <Choices name="label" toName="shown">
    <Choice value="no" />
    <Choice value="yes" />
    <Choice value="skip" />
  </Choices>
</View>
