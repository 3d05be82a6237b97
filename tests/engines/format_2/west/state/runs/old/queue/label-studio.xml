<View>
  <Text name="shown" value="$sample" />
  <Choices name="label" toName="shown">
    <Choice value="low" />
    <Choice value="high" />
    <Choice value="skip" />
  </Choices>
</View>
